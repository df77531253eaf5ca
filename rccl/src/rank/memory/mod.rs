//! A rank's registered memory: what it lends to the other ranks of its team, and what it borrows.

mod window;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use rccl_device::Region;
use rccl_device::loans::Loans;

use self::window::Window;
pub use self::window::WindowId;
use crate::sync::lock;

#[derive(Default)]
pub(super) struct Memory {
    /// The executor reads it.
    pub(super) loans: Arc<Loans>,
    books: Mutex<Books>,
}

#[derive(Default)]
struct Books {
    windows: HashMap<WindowId, Window>,
    /// Peers' memory, which their calls may tell this rank to use.
    borrowed: Vec<Region>,
}

impl Memory {
    /// Frees everything, once the executor has gone.
    pub(super) fn clear(&self) {
        let books = std::mem::take(&mut *lock(&self.books));
        drop(books);
    }
}

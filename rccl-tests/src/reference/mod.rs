//! What results must be: number formats, arithmetic and test data. An element is its bits in a
//! `u64`.

mod arithmetic;
mod data;
mod float;
mod image;

pub(crate) use self::arithmetic::{Op, Type};
pub(crate) use self::data::{PERIOD, Values, hash, input};
pub(crate) use self::image::{Image, Pattern};

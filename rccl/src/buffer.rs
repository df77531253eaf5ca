//! Memory on a device, and the borrows of memory that calls take.

use std::marker::PhantomData;
use std::ops::{Bound, RangeBounds};
use std::sync::Arc;

use rccl_device::Region;

use crate::error::{ensure, failure};
use crate::shareable::Block;
use crate::{Device, Element, Result};

/// An array in a device's memory.
///
/// ```
/// use rccl::{Buffer, Collectives, Communicator, Device};
///
/// let device = Device::current()?;
/// let comm = Communicator::all(&[device])?.remove(0);
/// let input = Buffer::from_slice(device, &[1_u32, 2, 3, 4])?;
/// let mut output = Buffer::zeroed(device, 3)?;
/// comm.all_gather(input.slice(2..), output.slice_mut(..2))?;
/// assert_eq!(output.to_vec()?, [3, 4, 0]);
/// # Ok::<(), rccl::Error>(())
/// ```
#[derive(Debug)]
pub struct Buffer<T> {
    region: Region,
    /// There if peers can map it.
    _block: Option<Arc<Block>>,
    device: Device,
    len: usize,
    _elements: PhantomData<T>,
}

impl<T: Element> Buffer<T> {
    /// `len` zeros.
    pub fn zeroed(device: Device, len: usize) -> Result<Self> {
        let region = device.memory().allocate(Self::bytes(len)?)?;
        Ok(Self { region, _block: None, device, len, _elements: PhantomData })
    }

    /// `len` zeros, in the kind of memory that other processes can map. This is `ncclMemAlloc`.
    pub fn shareable(device: Device, len: usize) -> Result<Self> {
        let block = Block::allocate(device, Self::bytes(len)?)?;
        let region = block.region.clone();
        Ok(Self { region, _block: Some(block), device, len, _elements: PhantomData })
    }

    /// A copy of `values`.
    pub fn from_slice(device: Device, values: &[T]) -> Result<Self> {
        let mut buffer = Self::zeroed(device, values.len())?;
        buffer.slice_mut(..).copy_from(values)?;
        Ok(buffer)
    }

    /// A copy in the host's memory.
    pub fn to_vec(&self) -> Result<Vec<T>> {
        let mut values = vec![T::zeroed(); self.len];
        self.slice(..).copy_to(&mut values)?;
        Ok(values)
    }

    /// How many elements it holds.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether it holds none.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Whose memory it is in.
    pub fn device(&self) -> Device {
        self.device
    }

    /// Where that device finds it, for [`raw`](crate::raw) calls and kernels of your own.
    pub fn address(&self) -> usize {
        self.region.address()
    }

    /// Borrows some elements. It panics as slicing does.
    pub fn slice(&self, range: impl RangeBounds<usize>) -> Input<'_, T> {
        Input { place: self.place(range), _borrow: PhantomData }
    }

    /// Borrows some elements for writing. It panics as slicing does.
    pub fn slice_mut(&mut self, range: impl RangeBounds<usize>) -> Output<'_, T> {
        Output { place: self.place(range), _borrow: PhantomData }
    }

    /// What to allocate for `len` elements.
    fn bytes(len: usize) -> Result<usize> {
        let bytes = len.checked_mul(size_of::<T>()).filter(|&bytes| bytes <= isize::MAX as usize);
        Ok(bytes.ok_or_else(|| failure!(InvalidArgument, "a size of {len} is too large"))?.max(1))
    }

    fn place(&self, range: impl RangeBounds<usize>) -> Place {
        let (start, end) = (range.start_bound().cloned(), range.end_bound().cloned());
        // Elements of no size stand in for ours, so that the standard library checks the bounds.
        let units = &[(); usize::MAX][..self.len];
        let (len, after_start) =
            (units[(start, end)].len(), units[(start, Bound::Unbounded)].len());
        let address = self.address() + (self.len - after_start) * size_of::<T>();
        Place { device: self.device, address, len }
    }
}

/// Where some elements are.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Place {
    pub(crate) device: Device,
    pub(crate) address: usize,
    pub(crate) len: usize,
}

/// Elements that a call reads: a borrowed slice, array, `Vec` or [`Buffer`].
#[derive(Clone, Copy, Debug)]
pub struct Input<'a, T> {
    pub(crate) place: Place,
    _borrow: PhantomData<&'a [T]>,
}

/// Elements that a call writes: a mutably borrowed slice, array, `Vec` or [`Buffer`].
#[derive(Debug)]
pub struct Output<'a, T> {
    pub(crate) place: Place,
    _borrow: PhantomData<&'a mut [T]>,
}

impl<T: Element> Input<'_, T> {
    /// Memory that something else owns, such as a tensor.
    ///
    /// # Safety
    /// `device` has `len` elements at `address`, and nothing writes to them while this lives.
    pub unsafe fn from_raw_parts(device: Device, address: usize, len: usize) -> Self {
        Self { place: Place { device, address, len }, _borrow: PhantomData }
    }

    /// Copies the elements to the host, and waits for that.
    pub fn copy_to(self, values: &mut [T]) -> Result<()> {
        copy(self.place.device, values.into(), self)
    }
}

impl<T: Element> Output<'_, T> {
    /// Memory that something else owns, such as a tensor.
    ///
    /// # Safety
    /// `device` has `len` elements at `address`, and nothing else uses them while this lives.
    pub unsafe fn from_raw_parts(device: Device, address: usize, len: usize) -> Self {
        Self { place: Place { device, address, len }, _borrow: PhantomData }
    }

    /// Copies the elements from the host, and waits for that.
    pub fn copy_from(self, values: &[T]) -> Result<()> {
        copy(self.place.device, self, values.into())
    }
}

fn copy<T>(device: Device, to: Output<'_, T>, from: Input<'_, T>) -> Result<()> {
    let (to, from) = (to.place, from.place);
    ensure!(to.len == from.len, InvalidArgument, "cannot copy {} elements to {}", from.len, to.len);
    if to.len > 0 {
        // SAFETY: the borrows keep both ranges valid, apart and otherwise unwritten.
        unsafe { device.memory().copy(to.address, from.address, to.len * size_of::<T>())? };
    }
    Ok(())
}

impl<'a, T: Element> From<&'a [T]> for Input<'a, T> {
    fn from(values: &'a [T]) -> Self {
        // SAFETY: the borrow.
        unsafe { Self::from_raw_parts(Device::HOST, values.as_ptr() as usize, values.len()) }
    }
}

impl<'a, T: Element> From<&'a mut [T]> for Output<'a, T> {
    fn from(values: &'a mut [T]) -> Self {
        // SAFETY: the borrow.
        unsafe { Self::from_raw_parts(Device::HOST, values.as_mut_ptr() as usize, values.len()) }
    }
}

impl<'a, T: Element, const N: usize> From<&'a [T; N]> for Input<'a, T> {
    fn from(values: &'a [T; N]) -> Self {
        values.as_slice().into()
    }
}

impl<'a, T: Element, const N: usize> From<&'a mut [T; N]> for Output<'a, T> {
    fn from(values: &'a mut [T; N]) -> Self {
        values.as_mut_slice().into()
    }
}

impl<'a, T: Element> From<&'a Vec<T>> for Input<'a, T> {
    fn from(values: &'a Vec<T>) -> Self {
        values.as_slice().into()
    }
}

impl<'a, T: Element> From<&'a mut Vec<T>> for Output<'a, T> {
    fn from(values: &'a mut Vec<T>) -> Self {
        values.as_mut_slice().into()
    }
}

impl<'a, T: Element> From<&'a Buffer<T>> for Input<'a, T> {
    fn from(buffer: &'a Buffer<T>) -> Self {
        buffer.slice(..)
    }
}

impl<'a, T: Element> From<&'a mut Buffer<T>> for Output<'a, T> {
    fn from(buffer: &'a mut Buffer<T>) -> Self {
        buffer.slice_mut(..)
    }
}

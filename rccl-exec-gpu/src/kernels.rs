//! Loads the kernels, once for each GPU, and says how many blocks a rank may have.

use std::ffi::CString;
use std::sync::{Mutex, PoisonError};

use rccl_device::gpu::{Current, Kernel};
use rccl_device::{DataType, Device, Gpu};
use rccl_kernels::layout::{BULK_THREADS, MAX_LANES, MAX_RANKS, MAX_WAVE, PACKET_THREADS};
use rccl_kernels::{IMAGES, Image, unsigned};

use crate::{Error, Result};

/// Enough to fill the links of today's nodes, and little enough to leave the GPU to its user.
const DEFAULT_BLOCKS: usize = 32;

pub(crate) struct Kernels {
    /// By [`DataType`].
    pub(crate) packets: Vec<Kernel>,
    /// By [`DataType`].
    pub(crate) fused: Vec<Kernel>,
    /// By [`DataType`].
    pub(crate) plan: Vec<Kernel>,
    pub(crate) transfers: Kernel,
    pub(crate) signals: Kernel,
    pub(crate) upload: Kernel,
    pub(crate) linked_plan: Kernel,
    pub(crate) linked_transfers: Kernel,
}

impl Kernels {
    pub(crate) fn of(gpu: &'static Gpu) -> Result<&'static Self> {
        static LOADED: Mutex<Vec<(&Gpu, &Kernels)>> = Mutex::new(Vec::new());
        let mut loaded = LOADED.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, kernels)) = loaded.iter().find(|(other, _)| std::ptr::eq(*other, gpu)) {
            return Ok(kernels);
        }
        let architecture = &gpu.info().architecture;
        let image = Image::find(architecture).ok_or_else(|| {
            let names: Vec<_> = IMAGES.iter().map(|image| image.name).collect();
            let built = if names.is_empty() { "none".to_owned() } else { names.join(", ") };
            Error::NoKernels { architecture: architecture.clone(), built }
        })?;
        let kernels =
            Box::leak(Box::new(gpu.outside_capture(|current| Self::load(current, image))?));
        loaded.push((gpu, kernels));
        Ok(kernels)
    }

    fn load(current: &Current, image: &Image) -> rccl_device::Result<Self> {
        // SAFETY: our own build made the image.
        let module = unsafe { current.load(image.bytes)? };
        let kernel = |name: &str, threads: usize| {
            let name = CString::new(format!("rccl_{name}")).expect("names hold no NUL");
            current.kernel(module, &name, threads as u32)
        };
        let typed = |family: &str, threads| -> rccl_device::Result<_> {
            DataType::ALL
                .iter()
                .map(|datatype| kernel(&format!("{family}_{}", unsigned(*datatype)), threads))
                .collect()
        };
        Ok(Self {
            packets: typed("packets", PACKET_THREADS)?,
            fused: typed("fused", PACKET_THREADS)?,
            plan: typed("plan", BULK_THREADS)?,
            transfers: kernel("transfers", BULK_THREADS)?,
            signals: kernel("signals", MAX_RANKS)?,
            upload: kernel("upload", MAX_WAVE)?,
            linked_plan: kernel("linked_plan", BULK_THREADS)?,
            linked_transfers: kernel("linked_transfers", BULK_THREADS)?,
        })
    }
}

/// The most blocks that a rank may launch, if `sharers` ranks share its GPU and the user allows
/// `wanted`. Also loads the kernels.
///
/// A block that waits keeps its compute unit, so all that are waited for must fit at once. Unless
/// the user says otherwise, half the GPU is left for a second communicator.
pub fn block_limit(gpu: &'static Gpu, sharers: usize, wanted: Option<usize>) -> Result<usize> {
    let kernels = Kernels::of(gpu)?;
    let waiting = [&kernels.packets, &kernels.fused, &kernels.plan].into_iter().flatten().chain([
        &kernels.transfers,
        &kernels.linked_plan,
        &kernels.linked_transfers,
    ]);
    let per_unit = waiting.map(|kernel| kernel.blocks_per_unit).min().unwrap_or_default();
    let room = per_unit * gpu.info().compute_units;
    let share = room / sharers;
    if share == 0 {
        return Err(Error::Crowded { sharers, name: gpu.info().name.clone(), room });
    }
    Ok(wanted.unwrap_or(DEFAULT_BLOCKS.min(share / 2)).clamp(1, share.min(MAX_LANES)))
}

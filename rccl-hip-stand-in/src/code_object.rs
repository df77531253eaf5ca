//! Reads what the runtime needs from a real code object: its chip, and its kernels' limits.

use std::slice;

use object::LittleEndian as Le;
use object::elf::{EM_AMDGPU, FileHeader64};
use object::read::elf::{FileHeader, SectionHeader};
use serde::Deserialize;

use crate::call::{Error, Result, require};
use crate::machine::MACHINE;

#[derive(Deserialize)]
struct Metadata {
    #[serde(rename = "amdhsa.kernels")]
    kernels: Vec<Description>,
}

#[derive(Clone, Deserialize)]
pub(crate) struct Description {
    #[serde(rename = ".name")]
    pub(crate) name: String,
    #[serde(rename = ".kernarg_segment_size")]
    pub(crate) argument_bytes: usize,
    #[serde(rename = ".max_flat_workgroup_size")]
    pub(crate) most_threads: u32,
}

/// # Safety
/// `image` is a whole ELF file, or at least 64 bytes of something else.
pub(crate) unsafe fn kernels_of(image: *const u8) -> Result<Vec<Description>> {
    /// `ELFABIVERSION_AMDGPU_HSA_V5`.
    const VERSION_5: u8 = 3;
    // SAFETY: the caller's contract.
    let start = |bytes| unsafe { slice::from_raw_parts(image, bytes) };
    let header = FileHeader64::<Le>::parse(start(64)).or(Err(Error::InvalidImage))?;
    let is_readable = header.e_ident.abi_version <= VERSION_5 || MACHINE.rocm >= (6, 4);
    require(header.e_machine(Le) == EM_AMDGPU && is_readable, Error::InvalidImage)?;
    require(header.e_flags(Le).0 as u8 == MACHINE.chip.code, Error::NoBinaryForGpu)?;
    // The sections' headers come last.
    let file = start(header.e_shoff(Le) as usize + 64 * usize::from(header.e_shnum(Le)));
    let sections = header.section_headers(Le, file).or(Err(Error::InvalidImage))?;
    let note = sections.iter().find_map(|section| section.notes(Le, file).ok()??.next().ok()?);
    let metadata = note.and_then(|note| rmp_serde::from_slice::<Metadata>(note.desc()).ok());
    Ok(metadata.ok_or(Error::InvalidImage)?.kernels)
}

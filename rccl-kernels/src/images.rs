//! The compiled kernels that this build embeds.

/// One code object, cubin or PTX text, named like `gfx942.hsaco`.
#[derive(Clone, Copy, Debug)]
pub struct Image {
    /// Its target and kind.
    pub name: &'static str,
    /// What the runtime loads.
    pub bytes: &'static [u8],
}

#[allow(unused_macros, reason = "a build may have no images")]
macro_rules! image {
    ($name:literal, $path:literal) => {{
        // Runtimes read ELF headers in place.
        #[repr(C, align(64))]
        struct Aligned<Bytes: ?Sized>(Bytes);
        static BYTES: &Aligned<[u8]> = &Aligned(*include_bytes!($path));
        Image { name: $name, bytes: &BYTES.0 }
    }};
}

/// Empty if no compiler was found. A target's cubin comes before its PTX.
pub static IMAGES: &[Image] = &include!(concat!(env!("OUT_DIR"), "/images.rs"));

impl Image {
    /// The best image for a chip such as `gfx942` or `sm_86`.
    pub fn find(architecture: &str) -> Option<&'static Self> {
        best(IMAGES, architecture)
    }

    /// The chip that it was compiled for.
    pub fn target(&self) -> &'static str {
        self.name.split('.').next().unwrap_or_default()
    }

    fn runs_on(&self, architecture: &str) -> bool {
        match (capability(self.target()), capability(architecture)) {
            (Some(ours), Some(chip)) => {
                ours <= chip && (self.name.ends_with(".ptx") || ours / 10 == chip / 10)
            }
            _ => self.target() == architecture,
        }
    }
}

fn capability(architecture: &str) -> Option<u32> {
    architecture.strip_prefix("sm_")?.parse().ok()
}

fn best<'a>(images: &'a [Image], architecture: &str) -> Option<&'a Image> {
    let usable = images.iter().filter(|image| image.runs_on(architecture));
    usable.min_by_key(|image| std::cmp::Reverse(capability(image.target())))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_chip_gets_the_closest_image_that_runs_on_it() {
        let images = ["gfx942.hsaco", "sm_80.cubin", "sm_90.cubin", "sm_90.ptx"]
            .map(|name| Image { name, bytes: &[] });
        for (chip, expected) in [
            ("gfx942", Some("gfx942.hsaco")),
            ("gfx950", None),
            ("sm_75", None),
            ("sm_89", Some("sm_80.cubin")),
            ("sm_90", Some("sm_90.cubin")),
            ("sm_120", Some("sm_90.ptx")),
        ] {
            assert_eq!(best(&images, chip).map(|image| image.name), expected, "{chip}");
        }
    }
}

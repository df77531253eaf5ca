//! Compiles `hip/kernels.hip` for each GPU target, and lists the images for `src/images.rs`.
//!
//! | Variable | Meaning |
//! |---|---|
//! | `RCCL_CLANG` | The compiler's command, which may be several words. Default: the newest clang on `PATH`. |
//! | `RCCL_PTXAS` | NVIDIA's assembler. Default: `ptxas` on `PATH`; without it the driver compiles the PTX. |
//! | `RCCL_GPU_TARGETS` | Targets that must be built, or `none`. Default: all that the compiler knows. |
//! | `RCCL_KERNELS_OUT` | A folder that gets a copy of the images. |

mod compiler;

use std::fmt::Write;
use std::path::PathBuf;
use std::{env, fs, thread};

use compiler::{Compiler, TARGETS};

fn setting(name: &str) -> Option<String> {
    println!("cargo::rerun-if-env-changed={name}");
    env::var(name).ok().filter(|value| !value.trim().is_empty())
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=hip");
    let out = PathBuf::from(env::var("OUT_DIR")?);
    let compiler = Compiler::find(setting("RCCL_CLANG"), setting("RCCL_PTXAS"));
    let copies = setting("RCCL_KERNELS_OUT").map(PathBuf::from);
    let demanded = setting("RCCL_GPU_TARGETS");
    let targets: Vec<&str> = match demanded.as_deref().map(str::trim) {
        Some("none") => Vec::new(),
        None | Some("all") => TARGETS.to_vec(),
        Some(list) => list.split([',', ';', ' ']).filter(|name| !name.is_empty()).collect(),
    };
    if let Some(unknown) = targets.iter().find(|target| !TARGETS.contains(target)) {
        return Err(
            format!("RCCL_GPU_TARGETS: {unknown} is not one of {}", TARGETS.join(", ")).into()
        );
    }

    let built: Vec<_> = thread::scope(|scope| {
        let build = |target| match &compiler {
            Some(compiler) => compiler.build("hip/kernels.hip".as_ref(), target, &out),
            None => Err("no clang 18 or later was found; set RCCL_CLANG".to_owned()),
        };
        let jobs: Vec<_> =
            targets.iter().map(|target| scope.spawn(move || build(target))).collect();
        jobs.into_iter().map(|job| job.join().expect("a build does not panic")).collect()
    });

    let mut list = String::new();
    for (target, images) in targets.iter().zip(built) {
        let images = match images {
            Ok(images) => images,
            Err(why) if demanded.is_some() => {
                eprintln!("{why}");
                return Err(format!("could not compile the kernels for {target}").into());
            }
            Err(_) if compiler.is_none() => continue,
            Err(why) => {
                println!("cargo::warning=no kernels for {target}: {}", why.replace('\n', " "));
                continue;
            }
        };
        for image in images {
            let name = image.file_name().expect("an image is a file");
            writeln!(list, "image!({name:?}, {image:?}),")?;
            if let Some(folder) = &copies {
                fs::create_dir_all(folder)?;
                fs::copy(&image, folder.join(name))?;
            }
        }
    }
    Ok(fs::write(out.join("images.rs"), format!("[{list}]"))?)
}

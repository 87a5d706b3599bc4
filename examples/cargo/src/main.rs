//! Names the embedded kernel, and saves its fatbin if given a path.
//! A real program would pass the same bytes to `cuModuleLoadData`.

mod kernels {
    include!(concat!(env!("OUT_DIR"), "/kernels.rs"));
}

fn main() -> std::io::Result<()> {
    let image = &kernels::SCALE_IMAGE.0;
    println!("{} is in a fatbin of {} bytes", kernels::SCALE_KERNEL_SCALE, image.len());
    std::env::args_os().nth(1).map_or(Ok(()), |path| std::fs::write(path, image))
}

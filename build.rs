//! Lets a static toolgate start programs without forking, which takes longer than most of those programs do.
//!
//! The standard library forks for a command that has a working directory, unless the C library's function for that is
//! linked in. Its reference to the function is weak, so a static link would leave the function out.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    if std::env::var("CARGO_CFG_TARGET_FEATURE")
        .is_ok_and(|features| features.contains("crt-static"))
    {
        println!("cargo::rustc-link-arg-bins=-Wl,--undefined=posix_spawn_file_actions_addchdir_np");
    }
}

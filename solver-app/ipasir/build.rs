//! Keeps the symbols of other crates out of the shared library's exports, and the library in memory after `dlclose`.
//! The threads that talk to the grid end a little after their solver.

fn main() {
    if std::env::var("TARGET").is_ok_and(|target| target.contains("-linux-")) {
        println!("cargo:rustc-cdylib-link-arg=-Wl,--exclude-libs,ALL,-z,nodelete");
    }
}

//! Keeps the symbols of other crates out of the shared library's exports.

fn main() {
    if std::env::var("TARGET").is_ok_and(|target| target.contains("-linux-")) {
        println!("cargo:rustc-cdylib-link-arg=-Wl,--exclude-libs,ALL");
    }
}

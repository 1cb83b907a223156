cfg_select! {
    target_os = "linux" => {
        pub use crate::linux::daemons::{descendants, spawn, start_time, stop};
    }
    _ => {
        pub fn spawn(_: &mut std::process::Command) -> std::io::Result<i32> {
            Err(std::io::ErrorKind::Unsupported.into())
        }

        pub fn start_time(_: i32) -> Option<String> {
            None
        }

        pub fn descendants(_: i32) -> Vec<i32> {
            Vec::new()
        }

        pub fn stop(_: i32, _: bool) {}
    }
}

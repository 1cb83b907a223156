//! The dashboard in a real Chromium.

mod jobs;
mod tour;
mod truth;

use std::{env, fs, path::Path, process::Command};

use base64::{Engine, engine::general_purpose::STANDARD as BASE64};
use covey_e2e::{browser::Browser, eventually, process::Running, skip_uninstalled};
use serde_json::json;
use tempfile::TempDir;

/// With the folder of its downloads.
fn start_browser() -> Option<(Browser, TempDir)> {
    let folder = tempfile::tempdir().unwrap();
    let browser = Browser::start(folder.path());
    if browser.is_none() {
        skip_uninstalled("the dashboard", "chromedriver is not on PATH");
    }
    Some((browser?, folder))
}

/// Returns the server with its address.
fn serve(command: &mut Command) -> (Running, String) {
    let server = Running::start(command);
    let url = eventually("an address", || server.said()[0].strip_suffix('\n').map(String::from));
    (server, url)
}

/// `COVEY_SCREENSHOTS` names a folder for them.
fn photograph(browser: &Browser, name: &str) {
    if let Some(folder) = env::var_os("COVEY_SCREENSHOTS") {
        let picture = BASE64.decode(browser.call("GET", "/screenshot", "").as_str().unwrap()).unwrap();
        fs::write(Path::new(&folder).join(format!("{name}.png")), picture).unwrap();
    }
}

fn drop_file(browser: &Browser, name: &str, text: &str) {
    let script = "const dataTransfer = new DataTransfer(); dataTransfer.items.add(new File([arguments[1]], arguments[0]));
        document.body.dispatchEvent(new DragEvent('drop', {dataTransfer, bubbles: true}))";
    browser.run(script, json!([name, text]));
}

/// Waits until a download is whole.
fn downloaded(folder: &TempDir, name: &str) -> Vec<u8> {
    eventually(name, || fs::read(folder.path().join(name)).ok().filter(|it| !it.is_empty()))
}

//! The texts that macOS's own programs print, and those that they read.

use std::time::Duration;

/// The system's folders, which a sandbox can read.
pub(crate) const SHOWN_FOLDERS: [&str; 9] = [
    "/System/Library",
    "/System/Volumes/Preboot/Cryptexes",
    "/Library/Apple",
    "/Library/Developer",
    "/Library/Frameworks",
    "/bin",
    "/opt/homebrew",
    "/private/var/db/timezone",
    "/usr",
];

/// The value of a property in what `ioreg` prints.
fn property<'a>(listing: &'a str, name: &str) -> Option<&'a str> {
    listing.lines().find_map(|line| Some(line.split_once(&format!("\"{name}\" = "))?.1.trim()))
}

/// Takes what `ioreg` prints of `IOHIDSystem`, and of `Root`. A locked screen is not in use.
pub(crate) fn is_desktop_in_use(input: &str, root: &str, idle_after: Duration) -> Result<bool, String> {
    let idle = property(input, "HIDIdleTime").and_then(|nanos| nanos.parse().ok()).map(Duration::from_nanos);
    let idle = idle.ok_or("ioreg gives no HIDIdleTime")?;
    Ok(idle < idle_after && property(root, "IOConsoleLocked") != Some("Yes"))
}

/// Takes what `pmset -g ps` prints.
pub(crate) fn is_on_battery(sources: &str) -> bool {
    sources
        .lines()
        .next()
        .is_some_and(|line| line.contains("'Battery Power'") || line.contains("'UPS Power'"))
}

/// The arguments of `sandbox-exec` that come before the program. Paths are parameters, so none can change the profile.
pub(crate) fn sandbox_args(writable: &str, readable: &[&str], network: bool) -> Vec<String> {
    let mut args = vec!["-D".into(), format!("OWN={writable}")];
    let mut profile = String::from(
        r#"(version 1)
(deny default)
(import "system.sb")
(allow process-fork process-exec sysctl-read file-read-metadata)
(allow signal process-info* (target same-sandbox))
(allow file-read* file-write* file-map-executable (subpath (param "OWN")))
"#,
    );
    for (number, path) in SHOWN_FOLDERS.iter().chain(readable).enumerate() {
        args.extend(["-D".into(), format!("READ{number}={path}")]);
        profile += &format!("(allow file-read* file-map-executable (subpath (param \"READ{number}\")))\n");
    }
    if network {
        profile += r#"(system-network)
(allow network-outbound (remote ip) (literal "/private/var/run/mDNSResponder"))
(allow network-bind network-inbound (local ip))
(allow file-read* (subpath "/private/etc/ssl"))
"#;
    }
    args.extend(["-p".into(), profile]);
    args
}

/// The file that tells launchd to keep a program running.
pub(crate) fn launchd_job(label: &str, command: &[&str]) -> String {
    let string = |text: &&str| {
        format!("<string>{}</string>", text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;"))
    };
    format!(
        r#"<?xml version="1.0" encoding="UTF-8"?>
<plist version="1.0"><dict>
<key>Label</key>{}
<key>ProgramArguments</key><array>{}</array>
<key>RunAtLoad</key><true/>
<key>KeepAlive</key><dict><key>SuccessfulExit</key><false/></dict>
<key>ThrottleInterval</key><integer>30</integer>
</dict></plist>
"#,
        string(&label),
        String::from_iter(command.iter().map(string))
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_desktop_is_in_use_while_it_is_unlocked_and_has_had_input() {
        let input = "+-o IOHIDSystem  <class IOHIDSystem>\n    {\n      \"HIDIdleTimeDelta\" = 1\n      \"HIDIdleTime\" = 61000000000\n    }\n";
        let [open, locked] = ["No", "Yes"].map(|it| format!("+-o Root\n  |   \"IOConsoleLocked\" = {it}\n"));
        let in_use = |input, root, seconds| is_desktop_in_use(input, root, Duration::from_secs(seconds));
        assert_eq!(
            [
                in_use(input, &open, 62),
                in_use(input, "", 62),
                in_use(input, &open, 60),
                in_use(input, &locked, 62)
            ],
            [true, true, false, false].map(Ok)
        );
        assert!(in_use("", &open, 62).is_err());
    }

    #[test]
    fn only_the_source_that_is_drawn_from_counts() {
        let battery = " -InternalBattery-0 (id=1)\t80%; discharging; 4:10 remaining present: true\n";
        let on_battery = |source| is_on_battery(&format!("Now drawing from '{source} Power'\n{battery}"));
        assert_eq!(["Battery", "UPS", "AC"].map(on_battery), [true, true, false]);
        assert!(!is_on_battery(""));
    }

    #[test]
    fn paths_stay_text_in_the_profile_and_the_job() {
        let odd = r#"/a") (allow default) ("<&"#;
        let [closed, open] = [false, true].map(|network| sandbox_args(odd, &[odd], network));
        let profile = closed.last().unwrap();
        assert!(closed.contains(&format!("OWN={odd}")) && closed.contains(&format!("READ9={odd}")));
        assert!(profile.contains("(deny default)") && profile.contains("READ9"));
        assert!(!profile.contains("allow default") && !profile.contains("network"));
        assert!(open.last().unwrap().contains("network-outbound"));
        assert!(launchd_job("covey", &[odd]).contains(r#"("&lt;&amp;</string>"#));
    }
}

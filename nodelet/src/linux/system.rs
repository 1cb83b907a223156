//! What `/proc`, `/sys` and `/dev` say about the machine.

use std::{
    fs, io,
    path::Path,
    time::{Duration, SystemTime},
};

pub(crate) use covey_sys::minute_of_week;
pub(crate) use procfs::ticks_per_second;
use procfs::{Current, CurrentSI, KernelStats, LoadAverage};

/// Reads the number that follows `label` at the start of a line, in a file of a cgroup or a kernel setting.
pub(super) fn number(file: impl AsRef<Path>, label: &str) -> Option<f64> {
    let text = fs::read_to_string(file).ok()?;
    text.lines().find_map(|line| line.strip_prefix(label))?.split_whitespace().next()?.parse().ok()
}

/// The processor time that all of the machine's programs have used so far.
pub(crate) fn busy_ticks() -> io::Result<u64> {
    let time = KernelStats::current().map_err(io::Error::other)?.total;
    Ok(time.user + time.nice + time.system)
}

/// The load average over the last minute.
pub(crate) fn load_average() -> Option<f64> {
    // The kernel gives two decimals. Rounding removes the noise that widening the `f32` adds.
    Some((f64::from(LoadAverage::current().ok()?.one) * 100.0).round() / 100.0)
}

/// The time since somebody typed on any terminal. `devices` is `/dev`.
/// The kernel records the last input as the access time of the terminal's file, to within eight seconds.
pub(crate) fn since_last_keystroke(devices: &Path) -> io::Result<Option<Duration>> {
    let numbered =
        |entry: &fs::DirEntry| entry.file_name().to_str().is_some_and(|name| name.parse::<u32>().is_ok());
    let windows = fs::read_dir(devices.join("pts"))?.flatten().filter(numbered).map(|entry| entry.path());
    let consoles = (1..=12).map(|number| devices.join(format!("tty{number}")));
    let last = windows.chain(consoles).filter_map(|path| path.metadata().ok()?.accessed().ok()).max();
    // A time in the future dates from before the clock was set back. It is ignored, or work would wait until then.
    Ok(last.and_then(|last| (SystemTime::now() + Duration::from_secs(1)).duration_since(last).ok()))
}

/// Whether the machine runs on its own battery. `supplies` is `/sys/class/power_supply`.
pub(crate) fn is_on_battery(supplies: &Path) -> bool {
    let all: Vec<_> =
        fs::read_dir(supplies).into_iter().flatten().flatten().map(|entry| entry.path()).collect();
    let says = |supply: &Path, file: &str, value: &str| {
        fs::read_to_string(supply.join(file)).is_ok_and(|text| text.trim() == value)
    };
    // A mouse or a headset has the scope "Device".
    let own = || all.iter().filter(|supply| !says(supply, "scope", "Device"));
    let is_battery = |supply: &Path| says(supply, "type", "Battery") || says(supply, "type", "UPS");
    own().any(|it| is_battery(it) && !says(it, "present", "0") && says(it, "status", "Discharging"))
        && !own().any(|it| !is_battery(it) && says(it, "online", "1"))
}

/// Whether this is Windows's subsystem for Linux, which sees nothing of what its owner does in Windows.
pub(crate) fn is_wsl() -> bool {
    rustix::system::uname().release().to_string_lossy().to_ascii_lowercase().contains("microsoft")
}

/// Whether AppArmor denies user namespaces to programs without a profile, as it does from Ubuntu 24.04 on.
pub fn apparmor_blocks_namespaces() -> bool {
    number("/proc/sys/kernel/apparmor_restrict_unprivileged_userns", "") == Some(1.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_machines_own_battery_running_down_counts() {
        let on_battery = |supplies: &[&str]| {
            let root = tempfile::tempdir().unwrap();
            for (number, supply) in supplies.iter().enumerate() {
                let folder = root.path().join(number.to_string());
                fs::create_dir(&folder).unwrap();
                supply
                    .split(' ')
                    .flat_map(|it| it.split_once('='))
                    .for_each(|(file, text)| fs::write(folder.join(file), format!("{text}\n")).unwrap());
            }
            is_on_battery(root.path())
        };
        let (draining, unplugged) = ("type=Battery present=1 status=Discharging", "type=Mains online=0");
        assert!(on_battery(&[draining, unplugged]) && on_battery(&[draining]));
        assert!(
            !on_battery(&[]) && !on_battery(&[unplugged]) && !on_battery(&[draining, "type=Mains online=1"])
        );
        assert!(!on_battery(&[
            "type=Battery scope=Device status=Discharging",
            "type=Battery present=0 status=Discharging"
        ]));
    }

    #[test]
    fn the_terminal_that_was_typed_on_last_counts() {
        let root = tempfile::tempdir().unwrap();
        fs::create_dir(root.path().join("pts")).unwrap();
        assert_eq!(since_last_keystroke(root.path()).unwrap(), None);
        for (name, hours) in [("pts/ptmx", 0), ("pts/4", 5), ("tty2", 2)] {
            let time =
                fs::FileTimes::new().set_accessed(SystemTime::now() - Duration::from_secs(hours * 3600));
            fs::File::create(root.path().join(name)).unwrap().set_times(time).unwrap();
        }
        assert_eq!(since_last_keystroke(root.path()).unwrap().unwrap().as_secs() / 3600, 2);
    }
}

//! What `/proc`, `/sys` and `/dev` say about the machine.

use std::{fs, io, path::Path, time::Duration};

use covey_platform::linux::number;
use procfs::{Current, CurrentSI, KernelStats, LoadAverage};

/// The processor time that all of the machine's programs have used so far.
pub fn busy_time() -> io::Result<Duration> {
    let time = KernelStats::current().map_err(io::Error::other)?.total;
    Ok(Duration::from_millis((time.user + time.nice + time.system) * 1000 / procfs::ticks_per_second()))
}

/// The load average over the last minute.
pub fn load_average() -> Option<f64> {
    // The kernel gives two decimals. Rounding removes the noise that widening the `f32` adds.
    Some((f64::from(LoadAverage::current().ok()?.one) * 100.0).round() / 100.0)
}

/// The time since somebody typed on any terminal, to within eight seconds.
pub fn since_last_keystroke() -> io::Result<Option<Duration>> {
    since_keystroke_in("/dev".as_ref())
}

fn since_keystroke_in(devices: &Path) -> io::Result<Option<Duration>> {
    let numbered =
        |entry: &fs::DirEntry| entry.file_name().to_str().is_some_and(|name| name.parse::<u32>().is_ok());
    let windows = fs::read_dir(devices.join("pts"))?.flatten().filter(numbered).map(|entry| entry.path());
    let consoles = (1..=12).map(|number| devices.join(format!("tty{number}")));
    Ok(crate::unix::since_last_access(windows.chain(consoles)))
}

/// Whether the machine runs on its own battery.
pub fn is_on_battery() -> bool {
    is_battery_in_use("/sys/class/power_supply".as_ref())
}

fn is_battery_in_use(supplies: &Path) -> bool {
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

/// Why no signal can show the owner. Windows's subsystem for Linux sees nothing of what is done in Windows.
pub fn why_owner_is_unseen() -> Option<&'static str> {
    let is_wsl =
        rustix::system::uname().release().to_string_lossy().to_ascii_lowercase().contains("microsoft");
    is_wsl.then_some("WSL cannot see who uses Windows")
}

/// Whether AppArmor denies user namespaces to programs without a profile, as it does from Ubuntu 24.04 on.
pub(super) fn apparmor_blocks_namespaces() -> bool {
    number("/proc/sys/kernel/apparmor_restrict_unprivileged_userns", "") == Some(1.0)
}

#[cfg(test)]
mod tests {
    use std::time::SystemTime;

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
            is_battery_in_use(root.path())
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
        assert_eq!(since_keystroke_in(root.path()).unwrap(), None);
        for (name, hours) in [("pts/ptmx", 0), ("pts/4", 5), ("tty2", 2)] {
            let time =
                fs::FileTimes::new().set_accessed(SystemTime::now() - Duration::from_secs(hours * 3600));
            fs::File::create(root.path().join(name)).unwrap().set_times(time).unwrap();
        }
        assert_eq!(since_keystroke_in(root.path()).unwrap().unwrap().as_secs() / 3600, 2);
    }
}

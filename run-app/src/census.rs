//! The machine's processes, as far as this one can see them.

use std::fs;

use rustix::process::Pid;

pub(crate) struct Process {
    pub pid: Pid,
    pub group: i32,
    pub session: i32,
    /// In bytes.
    pub resident: u64,
}

/// The living ones.
pub(crate) fn processes() -> impl Iterator<Item = Process> {
    let read = |entry: fs::DirEntry| {
        let pid = Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)?;
        let stat = fs::read(entry.path().join("stat")).ok()?;
        let stat = String::from_utf8_lossy(&stat);
        let fields = Vec::from_iter(stat.rsplit_once(") ")?.1.split(' '));
        let [state, _, group, session, ..] = fields[..] else { return None };
        let resident = fields.get(21)?.parse::<u64>().ok()? * rustix::param::page_size() as u64;
        (state != "Z").then_some(Process {
            pid,
            group: group.parse().ok()?,
            session: session.parse().ok()?,
            resident,
        })
    };
    fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(read)
}

/// The most that this process has had resident. The kernel starts a child's own peak from there.
pub(crate) fn own_peak() -> u64 {
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let peak =
        status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.trim().strip_suffix(" kB")?.parse().ok());
    peak.unwrap_or(0u64) << 10
}

//! A virtual machine's initial file system: Covey, its libraries, and the drivers that reach the host's files.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::{self, File},
    io::{self, BufWriter, Read, Write},
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    process::Command,
};

use covey_store::folder::at;

use crate::linux::confine::SYSTEM;

pub(super) const PROGRAM: &str = "/covey/covey";
/// The folder of kernel modules, which are named 0, 1, 2 and so on in the order of loading.
pub(super) const MODULES: &str = "/covey/modules";
/// The file that lists the mount point of each folder that the host exports, one to a line.
pub(super) const MOUNTS: &str = "/covey/mounts";
pub(super) const COMMAND_LINE: &str = "console=ttyS0 quiet loglevel=1 panic=-1 rdinit=/covey/loader -- --library-path /covey /covey/covey guest";
/// The drivers that the guest needs. One that has no module file is assumed to be built into the kernel.
const DRIVERS: [&str; 4] = ["virtio_pci", "virtio_console", "9pnet_virtio", "9p"];

const FOLDER: u32 = 0o040_755;
const FILE: u32 = 0o100_755;
const LINK: u32 = 0o120_777;

/// A cpio archive in the "newc" format, which is the one that Linux unpacks.
struct Archive {
    output: BufWriter<File>,
    folders: BTreeSet<PathBuf>,
}

impl Archive {
    fn entry(&mut self, name: &[u8], mode: u32, size: u64, mut content: impl Read) -> io::Result<()> {
        let padding = |length: u64| &[0; 3][..length.wrapping_neg() as usize % 4];
        let fields = [0, mode.into(), 0, 0, 1, 0, size, 0, 0, 0, 0, name.len() as u64 + 1, 0];
        let header =
            [format!("070701{}", fields.map(|field| format!("{field:08x}")).concat()).as_bytes(), name, &[0]]
                .concat();
        self.output.write_all(&[&header, padding(header.len() as u64)].concat())?;
        io::copy(&mut content, &mut self.output)?;
        self.output.write_all(padding(size))
    }

    fn add(&mut self, path: &Path, mode: u32, size: u64, content: impl Read) -> io::Result<()> {
        if let Some(parent) =
            path.parent().filter(|parent| parent.parent().is_some() && self.folders.insert(parent.into()))
        {
            self.add(parent, FOLDER, 0, io::empty())?;
        }
        self.entry(&path.as_os_str().as_bytes()[1..], mode, size, content)
    }

    fn bytes(&mut self, path: impl AsRef<Path>, mode: u32, content: &[u8]) -> io::Result<()> {
        self.add(path.as_ref(), mode, content.len() as u64, content)
    }

    fn copy(&mut self, path: impl AsRef<Path>, source: &Path) -> io::Result<()> {
        let file = File::open(source).map_err(|error| at(source, error))?;
        self.add(path.as_ref(), FILE, file.metadata()?.len(), file)
    }
}

/// Writes the image, and returns the host's folders to export. The caller must export the shared folder last.
pub(super) fn write(image: &Path, program: &Path, modules: &Path) -> io::Result<Vec<PathBuf>> {
    let mut archive = Archive { output: BufWriter::new(File::create(image)?), folders: BTreeSet::new() };
    archive.copy(PROGRAM, program)?;
    // With this variable the loader lists the libraries, and does not run the program.
    let listing = Command::new(program).env("LD_TRACE_LOADED_OBJECTS", "1").output()?.stdout;
    for line in String::from_utf8_lossy(&listing).lines() {
        let line = line.trim().rsplit_once(" (").map_or(line, |(start, _address)| start);
        match line.split_once(" => ") {
            Some((name, path)) if !name.starts_with('/') => {
                archive.copy(format!("/covey/{name}"), path.as_ref())?
            }
            found if line.starts_with('/') => {
                archive.copy("/covey/loader", found.map_or(line, |(_, path)| path).as_ref())?
            }
            _ => {}
        }
    }
    let (mut files, mut drivers) = (index(modules), Vec::new());
    DRIVERS.into_iter().try_for_each(|name| gather(name, &mut files, &mut drivers))?;
    drivers
        .iter()
        .enumerate()
        .try_for_each(|(number, driver)| archive.bytes(format!("{MODULES}/{number}"), FILE, driver))?;
    let mut exports = Vec::new();
    for path in SYSTEM.map(Path::new) {
        match fs::read_link(path) {
            _ if path.is_file() => archive.copy(path, path)?,
            Ok(target) => archive.bytes(path, LINK, target.as_os_str().as_bytes())?,
            Err(_) => exports.extend(path.is_dir().then(|| path.to_owned())),
        }
    }
    let targets: String = exports.iter().map(|path| format!("{}\n", path.display())).collect();
    archive.bytes(MOUNTS, FILE, (targets + super::SHARE).as_bytes())?;
    archive.entry(b"TRAILER!!!", 0, 0, io::empty())?;
    archive.output.flush().map(|()| exports)
}

/// The kernel's modules by name.
fn index(folder: &Path) -> BTreeMap<String, PathBuf> {
    let mut files = BTreeMap::new();
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            files.append(&mut index(&entry.path()));
        } else if let Some((name, _)) = entry.file_name().to_string_lossy().split_once(".ko") {
            files.insert(name.replace('-', "_"), entry.path());
        }
    }
    files
}

/// Appends a module, unpacked, after those that it depends on.
fn gather(name: &str, files: &mut BTreeMap<String, PathBuf>, drivers: &mut Vec<Vec<u8>>) -> io::Result<()> {
    const MARK: &[u8] = b"depends=";
    let Some(path) = files.remove(&name.replace('-', "_")) else { return Ok(()) };
    let (mut file, mut module) = (File::open(&path)?, Vec::new());
    match path.extension().and_then(|it| it.to_str()) {
        Some("xz") => liblzma::read::XzDecoder::new(file).read_to_end(&mut module),
        Some("zst") => zstd::Decoder::new(file)?.read_to_end(&mut module),
        Some("gz") => flate2::read::GzDecoder::new(file).read_to_end(&mut module),
        _ => file.read_to_end(&mut module),
    }?;
    let start = module
        .windows(MARK.len())
        .position(|window| window == MARK)
        .map_or(module.len(), |at| at + MARK.len());
    let needed = module[start..].split(|byte| *byte == 0).next().unwrap_or_default();
    String::from_utf8_lossy(needed).split(',').try_for_each(|name| gather(name, files, drivers))?;
    drivers.push(module);
    Ok(())
}

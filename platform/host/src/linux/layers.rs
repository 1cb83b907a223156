//! Unpacking an image's layers into one folder, without root.
//!
//! The kernel resolves each entry's folder as if that one were the root, so no `..` and no symbolic link leads out of
//! it. The entry itself is then made by its last name, which is never followed. All files belong to this user, and
//! none is a device or has a set-id bit.

use std::{
    collections::HashSet,
    ffi::OsStr,
    fs::{self, File},
    hash::BuildHasher,
    io::{self, BufRead, BufReader, Read},
    os::{fd::OwnedFd, unix::ffi::OsStrExt},
    path::{Component, Path, PathBuf},
    time::{Duration, UNIX_EPOCH},
};

use covey_platform::files;
use rustix::{
    fs::{AtFlags, Mode, OFlags, ResolveFlags, linkat, mkdirat, openat, openat2, symlinkat},
    io::Errno,
};
use tar::{Entry, EntryType};

use super::short_path;
use crate::supervisor::ENTRY_BYTES;

/// An entry whose name starts so deletes the lower layers' file of the remaining name.
const WHITEOUT: &[u8] = b".wh.";
/// This one empties its folder of the lower layers' files.
const OPAQUE: &[u8] = b".wh..wh..opq";
const MAX_DEPTH: usize = 256;
const MAX_PATHS: usize = 4_000_000;
/// What a folder takes on the disk, and what a file's size is rounded up to.
const BLOCK_BYTES: u64 = 4096;
/// The most that the headers before one entry may take, with its long names and attributes.
const MAX_HEADER_BYTES: u64 = 1 << 20;

pub struct Unpacker {
    root: OwnedFd,
    /// The hashes of the paths that the present layer has made, and of the folders above them. Its own whiteouts
    /// spare those.
    fresh: HashSet<u64>,
    /// How many folders have been made and not yet charged.
    new_folders: u64,
}

fn bad(why: impl Into<String>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, why.into())
}

/// Makes an error the layer's own, unless this machine has caused it.
fn blame(what: &str, error: io::Error) -> io::Error {
    use Errno as E;
    let of_paths = [
        E::NOENT,
        E::NOTDIR,
        E::ISDIR,
        E::EXIST,
        E::LOOP,
        E::NAMETOOLONG,
        E::INVAL,
        E::PERM,
        E::MLINK,
        E::XDEV,
    ];
    match Errno::from_io_error(&error) {
        Some(errno) if !of_paths.contains(&errno) => error,
        _ => bad(format!("{what}: {error}")),
    }
}

fn plain(path: &Path) -> io::Result<PathBuf> {
    if path.components().any(|part| part == Component::ParentDir) || path.iter().count() > MAX_DEPTH {
        return Err(bad(format!("the path {path:?} has .., or is too deep")));
    }
    Ok(path.components().filter(|part| matches!(part, Component::Normal(_))).collect())
}

fn remove(path: &Path) -> io::Result<()> {
    match path.symlink_metadata() {
        Ok(it) if it.is_dir() => files::remove_all(path),
        Ok(_) => fs::remove_file(path),
        Err(_) => Ok(()),
    }
}

/// Reads no more than its cell allows.
struct Rationed<'a, R>(R, &'a std::cell::Cell<u64>);

impl<R: Read> Read for Rationed<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.0.read(buffer)?;
        self.1
            .set(self.1.get().checked_sub(count as u64).ok_or_else(|| bad("an entry's header is too long"))?);
        Ok(count)
    }
}

impl Unpacker {
    pub fn open(root: &Path) -> io::Result<Self> {
        Ok(Self { root: File::open(root)?.into(), fresh: HashSet::new(), new_folders: 0 })
    }

    /// Puts the next layer over the earlier ones. `charge` is asked for each entry's room before that is written.
    /// An error of the kind `InvalidData` is the layer's own.
    pub fn add(&mut self, layer: impl Read, charge: &mut dyn FnMut(u64) -> io::Result<()>) -> io::Result<()> {
        let mut input = BufReader::with_capacity(1 << 16, layer);
        let start = Vec::from(input.fill_buf()?);
        let unpacked: Box<dyn Read> = match start[..] {
            [0x1f, 0x8b, ..] => Box::new(flate2::bufread::MultiGzDecoder::new(&mut input)),
            [0x28, 0xb5, 0x2f, 0xfd, ..] => Box::new(zstd::Decoder::with_buffer(&mut input)?),
            _ => Box::new(&mut input),
        };
        self.fresh.clear();
        let ration = MAX_HEADER_BYTES.into();
        let mut archive = tar::Archive::new(Rationed(unpacked, &ration));
        for entry in archive.entries()? {
            let mut entry = entry.map_err(|error| blame("a layer is no sound tar archive", error))?;
            charge(
                entry.size().div_ceil(BLOCK_BYTES).saturating_mul(BLOCK_BYTES).saturating_add(ENTRY_BYTES),
            )?;
            ration.set(entry.size().saturating_add(MAX_HEADER_BYTES));
            let path = plain(&entry.path()?)?;
            self.add_entry(&path, &mut entry).map_err(|error| blame(&format!("{path:?}"), error))?;
            charge(std::mem::take(&mut self.new_folders) * BLOCK_BYTES)?;
            if self.fresh.len() > MAX_PATHS {
                return Err(bad(format!("the limit is {MAX_PATHS} files and folders in a layer")));
            }
            io::copy(&mut entry, &mut io::sink())?;
            ration.set(MAX_HEADER_BYTES);
        }
        drop(archive);
        // The input's digest is checked at its end.
        io::copy(&mut input, &mut io::sink()).map(drop)
    }

    pub fn sync(&self) -> io::Result<()> {
        Ok(rustix::fs::syncfs(&self.root)?)
    }

    fn hash(&self, path: &Path) -> u64 {
        self.fresh.hasher().hash_one(path)
    }

    fn find(&self, folder: &Path) -> rustix::io::Result<OwnedFd> {
        let (flags, rules) = (
            OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC,
            ResolveFlags::IN_ROOT | ResolveFlags::NO_MAGICLINKS,
        );
        // The kernel gives up on a `..` in a link if anything on the machine was renamed or mounted meanwhile.
        let tries =
            (0..100).map(|_| openat2(&self.root, Path::new(".").join(folder), flags, Mode::empty(), rules));
        tries.into_iter().find(|it| !matches!(it, Err(Errno::AGAIN))).unwrap_or(Err(Errno::IO))
    }

    fn find_or_make(&mut self, folder: &Path) -> io::Result<OwnedFd> {
        if let (Err(Errno::NOENT), Some((parent, name))) =
            (self.find(folder), folder.parent().zip(folder.file_name()))
        {
            mkdirat(self.find_or_make(parent)?, name, Mode::from(0o755))?;
            self.new_folders += 1;
        }
        Ok(self.find(folder)?)
    }

    fn add_entry(&mut self, path: &Path, entry: &mut Entry<impl Read>) -> io::Result<()> {
        let Some((parent, name)) = path.parent().zip(path.file_name()) else { return Ok(()) };
        let folder = self.find_or_make(parent)?;
        let (place, kind) = (short_path(&folder).join(name), entry.header().entry_type());
        path.ancestors().for_each(|path| _ = self.fresh.insert(self.hash(path)));
        if name.as_bytes() == OPAQUE {
            return self.remove_stale(&short_path(&folder), parent);
        } else if let Some(hidden) = name.as_bytes().strip_prefix(WHITEOUT).map(OsStr::from_bytes) {
            let is_spared = ["", ".", ".."].iter().any(|it| hidden == *it)
                || self.fresh.contains(&self.hash(&parent.join(hidden)));
            return if is_spared { Ok(()) } else { remove(&place.with_file_name(hidden)) };
        } else if kind.is_dir() && place.symlink_metadata().is_ok_and(|it| it.is_dir()) {
            return Ok(());
        }
        remove(&place)?;
        let target = entry.link_name()?.unwrap_or_default().into_owned();
        match kind {
            EntryType::Directory => {
                mkdirat(&folder, name, Mode::from(0o755))?;
                self.new_folders += 1
            }
            EntryType::Symlink => symlinkat(&target, &folder, name)?,
            EntryType::Link => {
                let target = plain(&target)?;
                let (its_parent, its_name) = target.parent().zip(target.file_name()).ok_or(Errno::NOENT)?;
                linkat(self.find(its_parent)?, its_name, &folder, name, AtFlags::empty())?
            }
            EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => {
                let mode = Mode::from(if entry.header().mode()? & 0o111 == 0 { 0o644 } else { 0o755 });
                let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
                let mut file = File::from(openat(&folder, name, flags, mode)?);
                if io::copy(entry, &mut file)? < entry.size() {
                    return Err(bad("the layer is cut short"));
                }
                // Python uses cached bytecode only if its source has kept its time.
                let seconds = entry.header().mtime().unwrap_or(0).min(u32::MAX.into());
                file.set_modified(UNIX_EPOCH + Duration::from_secs(seconds))?
            }
            _ => {}
        }
        Ok(())
    }

    /// `place` is where the layer's folder `path` is.
    fn remove_stale(&self, place: &Path, path: &Path) -> io::Result<()> {
        for entry in fs::read_dir(place)? {
            let entry = entry?;
            match path.join(entry.file_name()) {
                path if !self.fresh.contains(&self.hash(&path)) => remove(&entry.path())?,
                path if entry.file_type()?.is_dir() => self.remove_stale(&entry.path(), &path)?,
                _ => {}
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each line is a folder as `PATH/`, a link as `PATH -> TARGET` or `PATH => TARGET`, or else a file.
    /// Returns the bytes that were charged.
    fn unpack(root: &Path, layers: &[&str]) -> io::Result<u64> {
        let (mut unpacker, mut charged) = (Unpacker::open(root)?, 0);
        layers.iter().try_for_each(|lines| {
            let mut tar = tar::Builder::new(Vec::new());
            for line in lines.lines() {
                let (mut header, words) = (tar::Header::new_old(), Vec::from_iter(line.split(' ')));
                let raw = header.as_old_mut();
                raw.name[..words[0].len()].copy_from_slice(words[0].as_bytes());
                words
                    .get(2)
                    .inspect(|target| raw.linkname[..target.len()].copy_from_slice(target.as_bytes()));
                header.set_entry_type(match words[..] {
                    [_, "->", _] => EntryType::Symlink,
                    [_, _, _] => EntryType::Link,
                    _ if line.ends_with('/') => EntryType::Directory,
                    _ => EntryType::Regular,
                });
                header.set_mode(0o4755);
                header.set_size(0);
                header.set_cksum();
                tar.append(&header, io::empty())?;
            }
            unpacker.add(&tar.into_inner()?[..], &mut |bytes| {
                charged += bytes;
                Ok(())
            })
        })?;
        Ok(charged)
    }

    fn listing(root: &Path) -> String {
        let mut paths = Vec::new();
        files::walk(root, |path, _| paths.push(path.strip_prefix(root).unwrap().display().to_string()));
        paths.sort();
        paths.join(" ").trim().into()
    }

    #[test]
    fn a_later_layer_replaces_and_deletes_only_what_is_below_it() {
        let root = tempfile::tempdir().unwrap();
        let lower = "a/old\na/sub/old\nb/x\nb/y\nc/z\nusr/lib/\nlib -> /usr/lib";
        unpack(root.path(), &[lower, "a/sub/new\na/.wh..wh..opq\nb/.wh.x\nc\nlib/f\nd => b/y\n.wh.d"])
            .unwrap();
        assert_eq!(listing(root.path()), "a a/sub a/sub/new b b/y c d lib usr usr/lib usr/lib/f");
    }

    #[test]
    fn folders_that_a_layer_only_implies_are_charged() {
        let root = tempfile::tempdir().unwrap();
        assert_eq!(unpack(root.path(), &["a/b/c/file\na/d/"]).unwrap(), 4 * BLOCK_BYTES + 2 * ENTRY_BYTES);
    }

    #[test]
    fn no_layer_touches_anything_outside_its_root() {
        let scratch = tempfile::tempdir().unwrap();
        let (root, outside) = (scratch.path().join("root"), scratch.path().join("outside"));
        fs::create_dir(&outside).and_then(|()| fs::write(outside.join("kept"), "mine")).unwrap();
        let whole = outside.display();
        let links = format!("up -> ../outside\nwhole -> {whole}\nfile -> {whole}/kept\nparent -> ..");
        let entries = "../outside/new,up/new,whole/new,parent/outside/new,file,up/.wh.kept,whole/.wh..wh..opq,.wh...,\
            parent/.wh.outside,parent/.wh..wh..opq,h => up/kept,h => ../outside/kept,h => file,.wh.whole,whole/";
        for entry in
            entries.split(',').map(String::from).chain([format!("{whole}/new"), format!("h => {whole}/kept")])
        {
            fs::create_dir(&root).unwrap();
            if let Err(error) = unpack(&root, &[&links, &entry]) {
                assert_eq!(error.kind(), io::ErrorKind::InvalidData, "{entry}: {error}");
            }
            let kept = outside.join("kept");
            assert_eq!(
                (listing(&outside), fs::read_to_string(&kept).unwrap()),
                ("kept".into(), "mine".into()),
                "{entry}"
            );
            assert_eq!(files::link_count(&kept).unwrap(), 1, "{entry}");
            files::remove_all(&root).unwrap();
        }
    }
}

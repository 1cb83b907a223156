//! Showing a read-only folder with other things mounted inside it, where it has no places for them.
//!
//! Each folder on the way to such a place is made anew, and its entries are bound one by one. No symbolic link of the
//! folder's is ever followed, since it may come from a user's image.

use std::{
    collections::BTreeMap,
    fs, io,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
};

use covey_store::folder::at;

use super::view::make_mount_point;

/// Binds `source` with all its mounts at `target`, which is made if it is missing.
pub(super) fn bind(source: &Path, target: &Path) -> io::Result<()> {
    let bound = make_mount_point(source, target)
        .and_then(|()| Ok(rustix::mount::mount_bind_recursive(source, target)?));
    bound.map_err(|error| at(source, error))
}

/// Fills the empty folder `root` with what `base` has, and with a place for each of the `mounts`. Those are given by
/// their paths from the root, each with its source. Returns each source with its place, for the caller to bind.
pub(super) fn graft(
    base: Option<&Path>,
    root: &Path,
    mounts: &[(&Path, &Path)],
) -> io::Result<Vec<(PathBuf, PathBuf)>> {
    let (mut by_name, mut unbound) = (BTreeMap::<_, Vec<_>>::new(), Vec::new());
    for (path, source) in mounts {
        let mut parts = path.strip_prefix("/").unwrap_or(path).iter();
        parts.next().inspect(|name| by_name.entry(*name).or_default().push((parts.as_path(), *source)));
    }
    for entry in base.map(fs::read_dir).transpose()?.into_iter().flatten() {
        let entry = entry?;
        let place = root.join(entry.file_name());
        match () {
            () if by_name.contains_key(&*entry.file_name()) || root.starts_with(entry.path()) => {}
            () if entry.file_type()?.is_symlink() => symlink(fs::read_link(entry.path())?, place)?,
            () => bind(&entry.path(), &place)?,
        }
    }
    for (name, inner) in by_name {
        let (place, whole) = (root.join(name), inner.iter().find(|(rest, _)| rest.as_os_str().is_empty()));
        if let Some((_, source)) = whole.filter(|_| inner.iter().all(|(rest, _)| rest.as_os_str().is_empty()))
        {
            make_mount_point(source, &place)?;
            unbound.push((source.into(), place));
            continue;
        }
        let base = whole.map(|(_, source)| source.into()).or(base.map(|base| base.join(name)));
        fs::create_dir(&place)?;
        unbound.extend(graft(
            base.filter(|it| it.symlink_metadata().is_ok_and(|it| it.is_dir())).as_deref(),
            &place,
            &inner,
        )?);
    }
    Ok(unbound)
}

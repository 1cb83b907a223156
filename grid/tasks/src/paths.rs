//! The paths of a job's files. They are bytes, and never leave the folder that they are relative to.

use std::ops::Range;

pub use covey_platform::names::{join, obstacle_on_windows};

const MAX_BYTES: usize = 1024;

/// Returns the path without needless dots and slashes, or why it is not allowed.
pub fn clean(path: &[u8]) -> Result<Vec<u8>, String> {
    let parts = Vec::from_iter(path.split(|byte| *byte == b'/').filter(|part| !matches!(part, [] | [b'.'])));
    let flaw = match () {
        () if path.starts_with(b"/") || parts.contains(&&b".."[..]) => "leaves the task's folder",
        () if parts.is_empty() || path.contains(&0) => "names no file",
        () if path.len() > MAX_BYTES => "is longer than the limit of 1024 bytes",
        () => return Ok(parts.join(&b'/')),
    };
    Err(format!("the path {} {flaw}", show(path)))
}

/// Whether a clean path is the other one, or inside it.
pub fn is_within(path: &[u8], folder: &[u8]) -> bool {
    path.strip_prefix(folder).is_some_and(|rest| rest.is_empty() || rest.starts_with(b"/"))
}

/// Whether a link at a clean path leads no higher than the folder that the path is relative to, if none of the
/// path's own folders is a link. A `..` after a name could follow another link, and so lead anywhere.
pub fn link_stays_inside(path: &[u8], target: &[u8]) -> bool {
    let parts = || target.split(|byte| *byte == b'/').filter(|part| !matches!(part, [] | [b'.']));
    let ups = parts().take_while(|part| part == b"..").count();
    !target.starts_with(b"/")
        && target.len() <= MAX_BYTES
        && ups <= path.iter().filter(|byte| **byte == b'/').count()
        && parts().skip(ups).all(|part| part != b"..")
}

/// Whether a file that a peer has named stays inside the folder that it is put into.
pub fn is_sound(file: &covey_proto::v1::File) -> bool {
    clean(&file.path).is_ok_and(|path| path == file.path) && link_stays_inside(&file.path, &file.link)
}

/// The folders that a clean path is in, the outermost first.
pub fn folders(path: &[u8]) -> impl Iterator<Item = &[u8]> {
    (0..path.len()).filter(|at| path[*at] == b'/').map(|at| &path[..at])
}

pub fn overlap(first: &[u8], second: &[u8]) -> bool {
    is_within(first, second) || is_within(second, first)
}

/// Where a path's last name is, and where that ends without its extension. It is empty for a path such as `..`.
/// Only `/` parts names, so that a placeholder gives the same text on every peer.
pub(crate) fn last_name(path: &[u8]) -> (Range<usize>, usize) {
    let mut end = path.len();
    while matches!(&path[..end], [.., b'/'] | [.., b'/', b'.']) {
        end -= 1;
    }
    let start = path[..end].iter().rposition(|byte| *byte == b'/').map_or(0, |slash| slash + 1);
    match &path[start..end] {
        b"." | b".." => (0..0, 0),
        name => (
            start..end,
            name.iter().rposition(|byte| *byte == b'.').filter(|at| *at > 0).map_or(end, |at| start + at),
        ),
    }
}

/// For messages: quoted, and with no control characters.
pub fn show(path: &[u8]) -> String {
    format!("{:?}", String::from_utf8_lossy(&path[..path.len().min(MAX_BYTES)]))
}

/// Sorts `out/9` before `out/10`.
pub fn natural_order(path: &[u8]) -> Vec<(usize, &[u8])> {
    let digits = |part: &[u8]| part.iter().take_while(|byte| byte.is_ascii_digit()).count();
    path.split(|byte| *byte == b'/').map(|part| (digits(part), part)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_path_leaves_its_folder() {
        assert_eq!(clean("./a//b é/".as_bytes()), Ok("a/b é".into()));
        assert!(
            ["/etc", "a/../../b", "..", "", "./", "a\0"].iter().all(|path| clean(path.as_bytes()).is_err())
        );
        assert!(is_within(b"a/b", b"a") && !is_within(b"ab", b"a"));
        let stays = |target: &str| link_stays_inside(b"out/link", target.as_bytes());
        assert_eq!(["x", "../x", "../../x", "/x", "a/../x"].map(stays), [true, true, false, false, false]);
        assert!(natural_order(b"out/9.txt") < natural_order(b"out/10.txt"));
    }

    #[test]
    fn the_last_name_and_its_stem_are_found() {
        for (path, name, stem) in [
            ("in/a.tar.gz", "a.tar.gz", "a.tar"),
            ("in.d/a/./", "a", "a"),
            (r"in/.a\b", r".a\b", r".a\b"),
            ("in/..", "", ""),
            ("/", "", ""),
        ] {
            let (place, stem_end) = last_name(path.as_bytes());
            assert_eq!((&path[place.clone()], &path[place.start..stem_end]), (name, stem));
        }
    }
}

//! Giving up the parts of this program's file that were needed only to start it.

use procfs::process::{MMPermissions, MMapPath, MemoryMap, Process};

/// Unmaps the pages of the program's file, so that the kernel reclaims them first. Those still in use come back from
/// its cache when they are next touched.
pub fn release_code_pages() {
    for (start, end) in unchanged_mappings().into_iter().map(|it| it.address) {
        // SAFETY: the pages cannot be written, and are the same as the file's, from which they are read again.
        unsafe { libc::madvise(start as _, (end - start) as usize, libc::MADV_DONTNEED) };
    }
}

fn unchanged_mappings() -> Vec<MemoryMap> {
    let Ok((program, mappings)) = Process::myself().and_then(|own| Ok((own.exe()?, own.smaps()?))) else {
        return Vec::new();
    };
    let program = MMapPath::Path(program);
    // The loader writes addresses into one mapping before it makes that read-only. Its pages count as anonymous, or as
    // swapped, and would be lost.
    let is_unchanged = |it: &MemoryMap| {
        !it.perms.contains(MMPermissions::WRITE)
            && ["Anonymous", "Swap"].iter().all(|kind| it.extension.map.get(*kind) == Some(&0))
    };
    mappings.into_iter().filter(|it| it.pathname == program && is_unchanged(it)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_program_goes_on_with_the_addresses_that_its_loader_wrote() {
        static WORDS: [&str; 2] = ["still", "here"];
        let table = WORDS.as_ptr() as u64;
        assert!(unchanged_mappings().iter().all(|it| !(it.address.0..it.address.1).contains(&table)));
        release_code_pages();
        assert_eq!(std::hint::black_box(&WORDS).join(" "), "still here");
    }
}

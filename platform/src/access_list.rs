//! Reading a Windows access list in its text form, SDDL. This needs no call of Windows, so it is tested everywhere.

/// The system, administrators, and a file's owner or creator.
const TRUSTED: [&str; 5] = ["SY", "BA", "LA", "CO", "OW"];
/// The accounts of single services, and single AppContainers.
const TRUSTED_PREFIXES: [&str; 2] = ["S-1-5-80-", "S-1-15-2-"];

/// Whether a security descriptor lets no person in but its owner, `user` and administrators.
pub(crate) fn is_private(descriptor: &str, user: &str) -> bool {
    let Some((owner, list)) = descriptor.split_once("D:") else { return false };
    let owner = owner.trim_start_matches("O:");
    let is_trusted = |who: &str| {
        [owner, user].contains(&who)
            || TRUSTED.contains(&who)
            || TRUSTED_PREFIXES.iter().any(|prefix| who.starts_with(prefix))
    };
    let mut grants = list.split('(').skip(1).filter(|entry| !entry.starts_with("D;"));
    !list.contains("NO_ACCESS_CONTROL")
        && grants.all(|entry| entry.trim_end_matches(')').rsplit(';').next().is_some_and(is_trusted))
}

/// An access list for `user`, the system and administrators. It inherits nothing, and all inside it inherits it.
pub(crate) fn private(user: &str) -> String {
    format!("D:P(A;OICI;FA;;;{user})(A;OICI;FA;;;SY)(A;OICI;FA;;;BA)")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_is_private_unless_it_lets_another_person_in() {
        let (ann, bob) = ("S-1-5-21-1-2-3-1001", "S-1-5-21-1-2-3-1002");
        let with = |entry: &str| format!("O:{ann}{}{entry}", private(ann));
        assert!(is_private(&with(""), ann));
        assert!(is_private(&with("(A;OICI;FA;;;S-1-5-80-7-8)(D;;FA;;;WD)"), "S-1-5-80-7-8"));
        for others in ["BU", "AU", "WD", "AC", bob] {
            assert!(!is_private(&with(&format!("(A;OICIID;0x1200a9;;;{others})")), ann), "{others}");
        }
        assert!(!is_private("O:BAD:NO_ACCESS_CONTROL", ann) && !is_private("O:BA", ann));
    }
}

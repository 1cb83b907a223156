//! Reading a Windows access list in its text form, SDDL. This needs no call of Windows, so it is tested everywhere.

use std::collections::BTreeSet;

/// The system, administrators, and a file's owner or creator.
const TRUSTED: [&str; 5] = ["SY", "BA", "LA", "CO", "OW"];
/// How the ids of single services and AppContainers start, and those of local, domain and Entra accounts.
const SERVICE: &str = "S-1-5-80-";
const CONTAINER: &str = "S-1-15-2-";
const PERSONS: [&str; 2] = ["S-1-5-21-", "S-1-12-1-"];

/// Whether a security descriptor lets no person in but its owner, `user` and administrators.
/// For a service, which is no person, it may let in one more: the person whose folder the service works in.
pub(crate) fn is_private(descriptor: &str, user: &str) -> bool {
    let Some((owner, list)) = descriptor.split_once("D:") else { return false };
    let owner = owner.trim_start_matches("O:");
    let is_trusted = |who: &str| {
        [owner, user].contains(&who)
            || TRUSTED.contains(&who)
            || [SERVICE, CONTAINER].iter().any(|it| who.starts_with(it))
    };
    let grants = list.split('(').skip(1).filter(|entry| !entry.starts_with("D;"));
    let grantees = grants.flat_map(|entry| entry.trim_end_matches(')').rsplit(';').next());
    let others = Vec::from_iter(BTreeSet::from_iter(grantees.filter(|who| !is_trusted(who))));
    !list.contains("NO_ACCESS_CONTROL")
        && match others[..] {
            [] => true,
            [person] => user.starts_with(SERVICE) && PERSONS.iter().any(|it| person.starts_with(it)),
            _ => false,
        }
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
        let installed = format!("O:BA{}(A;OICI;FA;;;S-1-5-80-7-8)", private(ann));
        assert!(is_private(&installed, "S-1-5-80-7-8") && !is_private(&installed, bob));
        for others in ["BU", "AU", "WD", "AC", bob] {
            assert!(!is_private(&with(&format!("(A;OICIID;0x1200a9;;;{others})")), ann), "{others}");
        }
        assert!(!is_private("O:BAD:NO_ACCESS_CONTROL", ann) && !is_private("O:BA", ann));
    }
}

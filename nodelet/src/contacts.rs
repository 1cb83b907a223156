//! This peer's neighbours in one group or job (its view), with their addresses.

use covey_core::View;
use covey_proto::{Malformed, v1};

use crate::links::Directory;

#[derive(Default)]
pub(crate) struct Contacts {
    pub view: View,
    pub addresses: Directory,
}

impl Contacts {
    pub fn apply(&mut self, change: v1::ViewChange) -> Result<(), Malformed> {
        for ((key, neighbour), address) in change.changes()? {
            self.view.apply([(key, neighbour)]);
            match neighbour {
                Some(_) => self.addresses.insert(key, address),
                None => self.addresses.remove(&key),
            };
        }
        Ok(())
    }
}

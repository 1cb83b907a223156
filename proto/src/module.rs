//! Conversions of terms, rules and plans. Those from the wire check everything.

use std::fmt;

use covey_core::{
    isolation::{Level, Location, Rule, Separation},
    owner::{Hours, Terms},
    scheduler::Need,
};

use crate::{Malformed, v1};

fn level(number: i32) -> Result<Level, Malformed> {
    Level::ALL.into_iter().find(|level| *level as i32 == number).ok_or(Malformed("level"))
}

/// The word that users see, or nothing for a reason that this release does not know.
impl fmt::Display for v1::PauseReason {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if *self == Self::Unspecified { Ok(()) } else { write!(f, "{self:?}") }
    }
}

/// The word that users see, or nothing for a peer that reports no level.
impl fmt::Display for v1::SandboxLevel {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if *self == Self::Unspecified { Ok(()) } else { write!(f, "{self:?}") }
    }
}

impl TryFrom<v1::Terms> for Terms {
    type Error = Malformed;

    fn try_from(terms: v1::Terms) -> Result<Self, Malformed> {
        let v1::Terms { only_when_idle, only_on_mains, hours, cpu_percent, memory, disk, bandwidth, .. } =
            terms;
        let hours = vec![Hours::parse(&hours).map_err(|_| Malformed("hours"))?];
        Ok(Self { only_when_idle, only_on_mains, hours, cpu_percent, memory, disk, bandwidth })
    }
}

impl From<Rule> for v1::Rule {
    fn from(Rule { first, second, level }: Rule) -> Self {
        Self { first, second, level: level as i32 }
    }
}

impl TryFrom<v1::Rule> for Rule {
    type Error = Malformed;

    fn try_from(rule: v1::Rule) -> Result<Self, Malformed> {
        Ok(Self { level: level(rule.level)?, first: rule.first, second: rule.second })
    }
}

impl From<&Separation> for v1::Separation {
    fn from(Separation { level, first, second }: &Separation) -> Self {
        let [first, second] = [first, second].map(|side| side.iter().map(|module| *module as u32).collect());
        Self { level: *level as i32, first, second }
    }
}

impl v1::Separation {
    /// `size` is the number of the plan's modules.
    pub fn open(&self, size: usize) -> Result<Separation, Malformed> {
        let side = |side: &[u32]| {
            let modules = side.iter().map(|module| Some(*module as usize).filter(|module| *module < size));
            modules.collect::<Option<_>>().ok_or(Malformed("module"))
        };
        Ok(Separation { level: level(self.level)?, first: side(&self.first)?, second: side(&self.second)? })
    }
}

impl v1::Module {
    pub fn with_revision(self) -> Self {
        let digest =
            covey_core::Digest::of(&prost::Message::encode_to_vec(&Self { revision: 0, ..self.clone() }));
        Self { revision: u64::from_le_bytes(digest.0.as_chunks().0[0]), ..self }
    }
}

impl v1::Placed {
    pub fn location(&self) -> Result<Location, Malformed> {
        self.location[..].try_into().map_err(|_| Malformed("location"))
    }
}

impl v1::Footprint {
    /// With a third more, since a worker grows, and must act before it reaches its limit.
    pub fn need(self) -> Need {
        let [base, per_slot] = [self.base, self.per_slot].map(|bytes| bytes.saturating_add(bytes / 3));
        Need { base, per_slot }
    }
}

#[cfg(test)]
mod tests {
    use prost::Message;

    use crate::v1;

    #[test]
    fn pause_reasons_and_sandbox_levels_show_as_the_manual_spells_them() {
        let reasons = (0..).map_while(|number| v1::PauseReason::try_from(number).ok());
        assert_eq!(
            Vec::from_iter(reasons.map(|reason| reason.to_string())).join(","),
            ",PausedByOwner,OwnerActive,OnBattery,OutsideHours,LowMemory,NoSignal,BadConfig,NoSandbox"
        );
        let levels = (0..).map_while(|number| v1::SandboxLevel::try_from(number).ok());
        assert_eq!(
            Vec::from_iter(levels.map(|level| level.to_string())),
            ["", "None", "Landlock", "Full", "AppContainer", "Seatbelt", "Unsandboxed"]
        );
    }

    #[test]
    fn a_hello_of_protocol_2_decodes_so_that_its_nodelet_can_be_told_to_upgrade() {
        let field = |number: u8, content: &[u8]| [&[number << 3 | 2, content.len() as u8], content].concat();
        let pause = field(3, &field(1, b"OwnerActive"));
        let capabilities = field(5, &field(2, b"Full"));
        let mut hello = v1::Hello { protocol: 2, oldest_protocol: 2, ..Default::default() }.encode_to_vec();
        hello.extend(field(7, &[pause, capabilities].concat()));
        let hello = v1::Hello::decode(&hello[..]).unwrap();
        assert!(hello.node_status.is_some_and(|status| status.pause.is_some()));
        assert_eq!(crate::agree(&crate::PROTOCOLS, &(hello.oldest_protocol..=hello.protocol)), None);
    }
}

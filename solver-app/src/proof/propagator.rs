//! Unit propagation over a set of clauses that keeps changing.
//!
//! Most clauses are deleted before any propagation needs them. So a clause is watched only when one is due, and the
//! watches of a deleted clause go when they are next met.

/// Twice the variable, plus one if it is negated.
type Code = u32;

/// Where a clause starts in the arena.
pub(super) type Place = u32;

/// A clause is its size, the two halves of its id, and its literals. A deleted one has the id 0.
const HEADER: usize = 3;
/// The reason of a literal that was assumed.
const ASSUMED: Place = Place::MAX;
/// The arena is not compacted for fewer words than this.
const LEAST_GARBAGE: usize = 1 << 18;

fn code(literal: i32) -> Code {
    literal.unsigned_abs() << 1 | u32::from(literal < 0)
}

fn literal(code: Code) -> i32 {
    if code & 1 == 1 { -((code >> 1) as i32) } else { (code >> 1) as i32 }
}

#[derive(Clone, Copy)]
struct Watch {
    clause: Place,
    /// Another of its literals. If that is true, the clause need not be read.
    blocker: Code,
}

#[derive(Default)]
pub(super) struct Propagator {
    arena: Vec<u32>,
    garbage: usize,
    /// The clauses from here on have no watches yet.
    unwatched: usize,
    watches: Vec<Vec<Watch>>,
    /// 1 for true, and -1 for false.
    values: Vec<i8>,
    /// By variable.
    reasons: Vec<Place>,
    is_seen: Vec<bool>,
    trail: Vec<Code>,
    propagated: usize,
    pending: Vec<(Code, bool)>,
    seen: Vec<Code>,
}

impl Propagator {
    pub fn grow_to(&mut self, variables: u32) {
        let slots = variables as usize + 1;
        self.watches.resize(2 * slots, Vec::new());
        self.values.resize(2 * slots, 0);
        self.reasons.resize(slots, ASSUMED);
        self.is_seen.resize(slots, false);
    }

    /// The clause's variables must be distinct.
    pub fn insert(&mut self, id: u64, clause: &[i32]) -> Place {
        let place = Place::try_from(self.arena.len()).expect("memory ends before the places do");
        self.arena.extend([clause.len() as u32, id as u32, (id >> 32) as u32]);
        self.arena.extend(clause.iter().copied().map(code));
        place
    }

    pub fn end(&self) -> Place {
        self.arena.len() as Place
    }

    /// Drops the clauses from here on, which must have no watches.
    pub fn truncate(&mut self, end: Place) {
        self.arena.truncate(end as usize);
    }

    pub fn remove(&mut self, clause: Place) {
        let at = clause as usize;
        self.garbage += HEADER + self.arena[at] as usize;
        self.arena[at + 1..at + HEADER].fill(0);
    }

    pub fn id(&self, clause: Place) -> u64 {
        u64::from(self.arena[clause as usize + 1]) | u64::from(self.arena[clause as usize + 2]) << 32
    }

    fn codes(&self, clause: Place) -> &[Code] {
        &self.arena[clause as usize + HEADER..][..self.arena[clause as usize] as usize]
    }

    pub fn literals(&self, clause: Place) -> impl Iterator<Item = i32> {
        self.codes(clause).iter().copied().map(literal)
    }

    pub fn is_wasteful(&self) -> bool {
        self.garbage > self.arena.len() / 2 + self.watches.len() + LEAST_GARBAGE
    }

    /// Keeps only these clauses, and updates their places.
    pub fn compact<'a>(&mut self, live: impl Iterator<Item = &'a mut Place>) {
        let mut arena = Vec::with_capacity(self.arena.len() - self.garbage);
        for place in live {
            let at = std::mem::replace(place, arena.len() as Place) as usize;
            arena.extend_from_slice(&self.arena[at..][..HEADER + self.arena[at] as usize]);
        }
        (self.arena, self.garbage, self.unwatched) = (arena, 0, 0);
        self.watches.iter_mut().for_each(Vec::clear);
    }

    pub fn assigned(&self) -> usize {
        self.trail.len()
    }

    /// The literal at this place of the trail, and the clause that made it true.
    pub fn implication(&self, index: usize) -> (i32, Place) {
        (literal(self.trail[index]), self.reasons[self.trail[index] as usize >> 1])
    }

    pub fn value(&self, literal: i32) -> i8 {
        self.values[code(literal) as usize]
    }

    /// The literal must have no value.
    pub fn assume(&mut self, literal: i32) {
        self.assign(code(literal), ASSUMED);
    }

    /// The same for a literal that is the last open one of this clause.
    pub fn imply(&mut self, literal: i32, reason: Place) {
        self.assign(code(literal), reason);
    }

    /// The clause that has given the literal's variable its value, unless that was assumed.
    pub fn reason(&self, literal: i32) -> Option<Place> {
        Some(self.reasons[literal.unsigned_abs() as usize]).filter(|reason| *reason != ASSUMED)
    }

    #[inline]
    fn assign(&mut self, code: Code, reason: Place) {
        (self.values[code as usize], self.values[code as usize ^ 1]) = (1, -1);
        self.reasons[code as usize >> 1] = reason;
        self.trail.push(code);
    }

    /// Makes all that is true now count as assumed, so that nothing refers to its reasons any more.
    pub fn forget_reasons(&mut self, from: usize) {
        self.trail[from..].iter().for_each(|code| self.reasons[*code as usize >> 1] = ASSUMED);
    }

    pub fn undo(&mut self, assigned: usize) {
        for code in self.trail.drain(assigned..) {
            (self.values[code as usize], self.values[code as usize ^ 1]) = (0, 0);
        }
        self.propagated = assigned;
    }

    /// Watches the new clauses, and returns one that is false. Call it only while no value will be undone.
    pub fn watch_new(&mut self) -> Option<Place> {
        while self.unwatched < self.arena.len() {
            let (place, start) = (self.unwatched as Place, self.unwatched + HEADER);
            self.unwatched = start + self.arena[self.unwatched] as usize;
            if self.id(place) == 0 {
                continue;
            }
            let (clause, mut open) = (&mut self.arena[start..self.unwatched], 0);
            for at in 0..clause.len() {
                if open < 2 && self.values[clause[at] as usize] >= 0 {
                    clause.swap(open, at);
                    open += 1;
                }
            }
            match clause[..open] {
                [] => return Some(place),
                [unit] if self.values[unit as usize] == 0 => self.assign(unit, place),
                [first, second] => {
                    self.watches[first as usize].push(Watch { clause: place, blocker: second });
                    self.watches[second as usize].push(Watch { clause: place, blocker: first });
                }
                _ => {}
            }
        }
        None
    }

    /// Returns a clause that has become false, if any.
    pub fn propagate(&mut self) -> Option<Place> {
        let mut conflict = None;
        while conflict.is_none()
            && let Some(falsified) = self.trail.get(self.propagated).map(|code| code ^ 1)
        {
            self.propagated += 1;
            let mut list = std::mem::take(&mut self.watches[falsified as usize]);
            list.retain_mut(|watch| {
                conflict.is_some()
                    || self.values[watch.blocker as usize] > 0
                    || self.visit(falsified, watch, &mut conflict)
            });
            self.watches[falsified as usize] = list;
        }
        conflict
    }

    /// Returns whether the watch stays.
    #[inline]
    fn visit(&mut self, falsified: Code, watch: &mut Watch, conflict: &mut Option<Place>) -> bool {
        let (header, rest) = self.arena[watch.clause as usize..].split_at_mut(HEADER);
        if header[1] | header[2] == 0 {
            return false;
        }
        let clause = &mut rest[..header[0] as usize];
        let other = clause[0] ^ clause[1] ^ falsified;
        watch.blocker = other;
        let value = self.values[other as usize];
        if value > 0 {
            return true;
        }
        if let Some(at) = clause[2..].iter().position(|code| self.values[*code as usize] >= 0) {
            (clause[0], clause[1], clause[at + 2]) = (other, clause[at + 2], falsified);
            self.watches[clause[1] as usize].push(*watch);
            return false;
        }
        if value < 0 {
            *conflict = Some(watch.clause);
        } else {
            self.assign(other, watch.clause);
        }
        true
    }

    /// Hands over the reasons behind a conflict, each after those that it needs, and last the conflict.
    /// An assumed literal has none, and is handed over as an error unless `denied` has its variable.
    pub fn explain(&mut self, conflict: Place, denied: &[i32], mut take: impl FnMut(Result<u64, i32>)) {
        let (mut pending, mut seen) = (std::mem::take(&mut self.pending), std::mem::take(&mut self.seen));
        seen.extend(denied.iter().map(|literal| literal.unsigned_abs()));
        seen.iter().for_each(|variable| self.is_seen[*variable as usize] = true);
        pending.extend(self.codes(conflict).iter().map(|code| (*code, false)));
        while let Some((falsified, is_finished)) = pending.pop() {
            let variable = falsified as usize >> 1;
            let reason = self.reasons[variable];
            if is_finished {
                take(Ok(self.id(reason)));
            } else if !std::mem::replace(&mut self.is_seen[variable], true) {
                seen.push(variable as u32);
                if reason == ASSUMED {
                    take(Err(literal(falsified ^ 1)));
                    continue;
                }
                pending.push((falsified, true));
                let causes = self.codes(reason).iter().filter(|code| !self.is_seen[**code as usize >> 1]);
                pending.extend(causes.map(|code| (*code, false)));
            }
        }
        take(Ok(self.id(conflict)));
        seen.drain(..).for_each(|variable| self.is_seen[variable as usize] = false);
        (self.pending, self.seen) = (pending, seen);
    }
}

//! Spectra termination detection: a job is over when the credited intervals cover `[0, 1)`.
//!
//! Two copies of a task may split differently, so half of one and half of the other prove nothing.
//! A restored task therefore starts a spectrum of its own, credited to its parent only when whole.

use std::collections::BTreeMap;

use bytes::Bytes;

use crate::{Interval, SpectrumId, TaskId, interval::Cover};

#[derive(Debug, Default)]
struct Spectrum {
    /// The task that this spectrum stands in for. The root has none.
    parent: Option<TaskId>,
    cover: Cover,
    children: BTreeMap<Interval, SpectrumId>,
}

impl Spectrum {
    fn is_replaced(&self, interval: &Interval) -> bool {
        self.children.range(..=interval).next_back().is_some_and(|(child, _)| child.contains(interval))
    }
}

/// A spectrum as the ledger keeps it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SavedSpectrum {
    pub id: SpectrumId,
    pub parent: Option<TaskId>,
    pub closed: Vec<(Interval, Vec<Bytes>)>,
}

#[derive(Debug)]
pub(crate) struct Spectra {
    root: SpectrumId,
    newest: SpectrumId,
    spectra: BTreeMap<SpectrumId, Spectrum>,
}

impl Spectra {
    #[cfg(test)]
    fn new(epoch: u64) -> Self {
        Self::rooted(SpectrumId { epoch, serial: 0 })
    }

    pub fn rooted(root: SpectrumId) -> Self {
        Self { root, newest: root, spectra: [(root, Spectrum::default())].into() }
    }

    pub fn unused_id(&self) -> SpectrumId {
        SpectrumId { serial: self.newest.serial + 1, ..self.newest }
    }

    pub fn root(&self) -> TaskId {
        TaskId::whole(self.root)
    }

    /// Parents come before their children.
    pub fn save(&self) -> Vec<SavedSpectrum> {
        let saved = |(id, spectrum): (&SpectrumId, &Spectrum)| SavedSpectrum {
            id: *id,
            parent: spectrum.parent.clone(),
            closed: spectrum.cover.0.clone().into_iter().collect(),
        };
        self.spectra.iter().map(saved).collect()
    }

    /// Returns `None` unless the spectra form one tree.
    pub fn resume(epoch: u64, saved: Vec<SavedSpectrum>) -> Option<Self> {
        let root = saved.first().filter(|root| root.parent.is_none())?.id;
        let newest = saved.last()?.id.max(SpectrumId { epoch, serial: 0 });
        let mut spectra = BTreeMap::<_, Spectrum>::new();
        for SavedSpectrum { id, parent, closed } in saved {
            if id != root {
                let parent = parent.as_ref().filter(|parent| parent.spectrum < id)?;
                spectra.get_mut(&parent.spectrum)?.children.insert(parent.interval.clone(), id);
            }
            let cover = Cover(closed.into_iter().collect());
            spectra.insert(id, Spectrum { parent, cover, children: BTreeMap::new() });
        }
        Some(Self { root, newest, spectra })
    }

    /// The results of a disjoint cover of the job, once there is one.
    pub fn results(&self) -> Option<&[Bytes]> {
        self.spectra[&self.root].cover.whole()
    }

    /// The results so far, less those of tasks that a restored copy does again.
    pub fn partial_results(&self) -> impl Iterator<Item = &Bytes> {
        self.spectra.values().flat_map(|spectrum| {
            let kept = spectrum.cover.0.iter().filter(|(interval, _)| !spectrum.is_replaced(interval));
            kept.flat_map(|(_, results)| results)
        })
    }

    /// Whether the task is still wanted: known, not done, and not replaced by a restored copy.
    pub fn is_open(&self, task: &TaskId) -> bool {
        self.spectra.get(&task.spectrum).is_some_and(|spectrum| {
            !spectrum.cover.covers(&task.interval) && !spectrum.is_replaced(&task.interval)
        })
    }

    /// Credits a finished task. Credit for an unknown spectrum is never applied.
    pub fn credit(&mut self, mut task: TaskId, result: Bytes) {
        let mut results = Vec::from_iter((!result.is_empty()).then_some(result));
        while let Some(spectrum) = self.spectra.get_mut(&task.spectrum) {
            task.interval = spectrum.cover.insert(task.interval, results);
            match spectrum.parent.as_ref().zip(spectrum.cover.whole()) {
                Some((parent, all)) => (task, results) = (parent.clone(), all.to_vec()),
                None => return self.forget_children_inside(&task),
            }
        }
    }

    /// Opens a spectrum that stands in for `task`, and returns its whole. `None` unless `task` is open.
    pub fn replace(&mut self, task: &TaskId) -> Option<TaskId> {
        if !self.is_open(task) {
            return None;
        }
        // A stand-in that is lost whole is replaced in its turn, so repeated losses build no chain.
        let parent = match &self.spectra[&task.spectrum].parent {
            Some(parent) if task.interval == Interval::WHOLE => parent.clone(),
            _ => task.clone(),
        };
        self.forget_children_inside(&parent);
        self.newest.serial += 1;
        self.spectra.get_mut(&parent.spectrum)?.children.insert(parent.interval.clone(), self.newest);
        self.spectra.insert(self.newest, Spectrum { parent: Some(parent), ..Spectrum::default() });
        Some(TaskId::whole(self.newest))
    }

    /// The share of the job that is done, for display.
    pub fn closed_share(&self) -> f64 {
        let mut shares = BTreeMap::new();
        // Children have higher ids than their parents, so they are summed first.
        for (id, spectrum) in self.spectra.iter().rev() {
            let mut share = spectrum.cover.width_inside(&Interval::WHOLE);
            for (interval, child) in &spectrum.children {
                let through_child: f64 = interval.width() * shares[child];
                share += (through_child - spectrum.cover.width_inside(interval)).max(0.0);
            }
            shares.insert(*id, share);
        }
        shares[&self.root]
    }

    /// The same for each of `cells` equal parts of the job.
    pub fn closed_shares(&self, cells: usize) -> Vec<f64> {
        let (mut shares, mut waiting) = (vec![0.0; cells], vec![(self.root, 0.0, cells as f64)]);
        while let Some((id, start, width)) = waiting.pop() {
            let spectrum @ Spectrum { cover, children, .. } = &self.spectra[&id];
            let place = |interval: &Interval| (start + width * interval.start(), width * interval.width());
            for (from, width) in cover.0.keys().filter(|interval| !spectrum.is_replaced(interval)).map(place)
            {
                let covered = shares.iter_mut().skip(from as usize).take(width.ceil() as usize);
                covered.for_each(|share| *share += width.min(1.0));
            }
            waiting.extend(
                children.iter().map(|(interval, child)| (*child, place(interval).0, place(interval).1)),
            );
        }
        shares
    }

    fn forget_children_inside(&mut self, task: &TaskId) {
        let Some(spectrum) = self.spectra.get_mut(&task.spectrum) else { return };
        let inside = spectrum.children.extract_if(&task.interval.., |child, _| task.interval.contains(child));
        let mut obsolete: Vec<_> = inside.map(|(_, id)| id).collect();
        while let Some(id) = obsolete.pop() {
            obsolete
                .extend(self.spectra.remove(&id).into_iter().flat_map(|gone| gone.children.into_values()));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn halves_of_two_copies_prove_nothing() {
        let mut spectra = Spectra::new(1);
        let original = spectra.root();
        let copy = spectra.replace(&original).unwrap();
        spectra.credit(original.half(false), "result".into());
        spectra.credit(copy.half(true), "result".into());
        assert_eq!(spectra.results(), None);
        assert_eq!(spectra.partial_results().count(), 1);
        assert_eq!((spectra.closed_share(), spectra.closed_shares(4)), (0.5, vec![0.0, 0.0, 1.0, 1.0]));
        spectra.credit(copy.half(false), "result".into());
        assert_eq!(spectra.results().map(<[_]>::len), Some(2));
    }

    #[test]
    fn credit_for_another_leaders_spectrum_is_never_applied() {
        let mut spectra = Spectra::new(2);
        spectra.credit(Spectra::new(1).root(), "result".into());
        assert_eq!(spectra.results(), None);
    }

    #[test]
    fn an_original_that_finishes_retires_its_copy() {
        let mut spectra = Spectra::new(1);
        let original = spectra.root().half(true);
        let copy = spectra.replace(&original).unwrap();
        spectra.credit(original, "result".into());
        assert!(!spectra.is_open(&copy));
        assert_eq!((spectra.spectra.len(), spectra.closed_share()), (1, 0.5));
    }

    #[test]
    fn repeated_losses_build_no_chain() {
        let mut spectra = Spectra::new(1);
        let mut task = spectra.root();
        for _ in 0..100 {
            task = spectra.replace(&task).unwrap();
        }
        assert_eq!(spectra.spectra.len(), 2);
        spectra.credit(task, "result".into());
        assert!(spectra.results().is_some());
    }
}

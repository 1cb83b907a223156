//! Conversions of what the ledger keeps.

use covey_core::{Interval, SavedSpectrum, SpectrumId, tracker::Saved};

use crate::{Malformed, v1};

fn all<A, B: TryFrom<A, Error = Malformed>>(list: Vec<A>) -> Result<Vec<B>, Malformed> {
    list.into_iter().map(B::try_from).collect()
}

impl From<Saved> for v1::SavedTasks {
    fn from(saved: Saved) -> Self {
        let closed =
            |(interval, results): (Interval, _)| v1::ClosedInterval { path: interval.path().into(), results };
        let spectrum = |spectrum: SavedSpectrum| v1::SavedSpectrum {
            epoch: spectrum.id.epoch,
            serial: spectrum.id.serial,
            parent: spectrum.parent.map(Into::into),
            closed: spectrum.closed.into_iter().map(closed).collect(),
        };
        Self {
            spectra: saved.spectra.into_iter().map(spectrum).collect(),
            open: saved.tasks.into_iter().map(Into::into).collect(),
            split: saved.split.into_iter().map(Into::into).collect(),
        }
    }
}

impl TryFrom<v1::SavedSpectrum> for SavedSpectrum {
    type Error = Malformed;

    fn try_from(saved: v1::SavedSpectrum) -> Result<Self, Malformed> {
        let closed = |closed: v1::ClosedInterval| Some((Interval::from_path(closed.path)?, closed.results));
        Ok(Self {
            id: SpectrumId { epoch: saved.epoch, serial: saved.serial },
            parent: saved.parent.map(TryInto::try_into).transpose()?,
            closed: saved
                .closed
                .into_iter()
                .map(closed)
                .collect::<Option<_>>()
                .ok_or(Malformed("interval"))?,
        })
    }
}

impl TryFrom<v1::SavedTasks> for Saved {
    type Error = Malformed;

    fn try_from(saved: v1::SavedTasks) -> Result<Self, Malformed> {
        Ok(Self { spectra: all(saved.spectra)?, tasks: all(saved.open)?, split: all(saved.split)? })
    }
}

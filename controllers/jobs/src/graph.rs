//! Inferring dependencies from inputs and outputs, after mCluster.
//!
//! A step reads the versions that the steps before it last wrote. Each output is stored under the step
//! that wrote it, so a later writer never waits for an earlier reader or writer.

use std::collections::BTreeSet;

use covey_proto::v1;
use covey_tasks::{paths, sweep::placeholders};

/// The paths that an input or an output can stand for.
#[derive(Clone, Debug)]
pub(crate) enum Place {
    Fixed(Vec<u8>),
    /// A path with placeholders, of which only the part before the first is known.
    Varying(Vec<u8>),
}

impl Place {
    pub fn new(template: &str, dimensions: &[&str]) -> Result<Self, String> {
        let path = paths::clean(template.as_bytes())?;
        let first =
            placeholders(&String::from_utf8_lossy(&path), dimensions).next().map(|(place, _)| place.start);
        Ok(first.map_or(Self::Fixed(path.clone()), |start| Self::Varying(path[..start].into())))
    }

    pub fn may_hold(&self, path: &[u8]) -> bool {
        match self {
            Self::Fixed(own) => paths::overlap(own, path),
            Self::Varying(start) => path.starts_with(start) || paths::is_within(start, path),
        }
    }

    fn may_meet(&self, other: &Self) -> bool {
        match (self, other) {
            (place, Self::Fixed(path)) | (Self::Fixed(path), place) => place.may_hold(path),
            (Self::Varying(one), Self::Varying(other)) => one.starts_with(other) || other.starts_with(one),
        }
    }

    fn is_within(&self, folder: &[u8]) -> bool {
        match self {
            Self::Fixed(path) => paths::is_within(path, folder),
            Self::Varying(start) => start != folder && paths::is_within(start, folder),
        }
    }
}

/// The outputs of the steps so far.
#[derive(Default)]
pub(crate) struct Graph(Vec<Vec<Place>>);

impl Graph {
    pub fn add(&mut self, outputs: Vec<Place>) {
        self.0.push(outputs);
    }

    /// Whether two steps may write to one path.
    pub fn may_write_alike(&self, one: u32, other: u32) -> bool {
        self.0[one as usize].iter().any(|output| self.0[other as usize].iter().any(|it| it.may_meet(output)))
    }

    /// Returns the steps whose outputs an input reads. The flag says whether it may also read the job's own files,
    /// which it does unless some output has replaced the whole input.
    pub fn writers(&self, input: &Place) -> (BTreeSet<u32>, bool) {
        let (mut writers, mut replaced) = (BTreeSet::new(), Vec::<&[u8]>::new());
        for (step, outputs) in self.0.iter().enumerate().rev() {
            let shows = |output: &&Place| {
                output.may_meet(input) && !replaced.iter().any(|path| output.is_within(path))
            };
            for output in Vec::from_iter(outputs.iter().filter(shows)) {
                writers.insert(step as u32);
                if let Place::Fixed(path) = output {
                    replaced.push(path);
                }
            }
            if replaced.iter().any(|path| input.is_within(path)) {
                return (writers, false);
            }
        }
        (writers, true)
    }
}

/// The paths at which a step's outputs take the place of all that was there.
pub fn replaced_paths(recipe: &v1::Recipe) -> Vec<String> {
    let names = Vec::from_iter(recipe.dimensions.iter().map(|dimension| dimension.name.as_str()));
    let fixed = |template: &String| match Place::new(template, &names) {
        Ok(Place::Fixed(path)) => String::from_utf8(path).ok(),
        _ => None,
    };
    recipe.outputs.iter().chain([&recipe.stdout]).filter_map(fixed).collect()
}

//! A peer's GPUs, and which of them a task can use.

use crate::quantity;

/// The name under which GPUs are among the counted resources.
pub const GPUS: &str = "covey.grid/gpu";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Gpu {
    pub model: String,
    pub memory: u64,
}

/// What each task asks for.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct GpuNeeds {
    pub count: u64,
    /// Words that follow each other in the model's name. Empty for any model.
    pub model: String,
    pub memory: u64,
}

/// With a space before and after each word, so that A10 is not found in A100.
fn words(name: &str) -> String {
    let words = name.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty());
    words.fold(" ".into(), |all, word| all + &word.to_lowercase() + " ")
}

impl GpuNeeds {
    pub fn accepts(&self, gpu: &Gpu) -> bool {
        // A driver keeps some memory to itself, so a card of 24 GB reports a little less.
        gpu.memory.saturating_add(gpu.memory / 14) >= self.memory
            && words(&gpu.model).contains(&words(&self.model))
    }

    /// How many tasks these GPUs are enough for.
    pub fn tasks_on(&self, gpus: &[Gpu]) -> usize {
        match self.count {
            0 => usize::MAX,
            count => gpus.iter().filter(|gpu| self.accepts(gpu)).count() / count as usize,
        }
    }

    /// Such as "2 GPUs of the model A100 with 40Gi".
    pub fn describe(&self) -> String {
        let mut text = if self.count == 1 { "a GPU".into() } else { format!("{} GPUs", self.count) };
        text.extend((!self.model.is_empty()).then(|| format!(" of the model {}", self.model)));
        text.extend((self.memory > 0).then(|| format!(" with {}", quantity::describe(self.memory))));
        text
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_gpu_matches_by_whole_words_and_by_its_nominal_memory() {
        let gpus =
            [("NVIDIA A100-SXM4-40GB", 40960), ("NVIDIA A10", 23028), ("NVIDIA GeForce RTX 4090", 24564)]
                .map(|(model, mebibytes): (_, u64)| Gpu { model: model.into(), memory: mebibytes << 20 });
        for (count, model, gibibytes, tasks) in [
            (1, "", 0, 3),
            (2, "", 0, 1),
            (1, "a10", 0, 1),
            (1, "RTX-4090", 0, 1),
            (1, "", 24, 3),
            (1, "", 32, 1),
            (1, "A100", 80, 0),
        ] {
            let needs = GpuNeeds { count, model: model.into(), memory: gibibytes << 30 };
            assert_eq!(needs.tasks_on(&gpus), tasks, "{needs:?}");
        }
    }
}

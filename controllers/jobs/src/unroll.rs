//! Expands `repeat`, so that a job is a plain list of steps, each with a unique name.

use std::collections::BTreeSet;

use covey_api::Step;
use covey_tasks::sweep::placeholders;

pub(crate) const ROUND: &str = "round";
const MAX_STEPS: usize = 1000;

/// Returns each step with its name.
pub(crate) fn unroll(steps: &[Step]) -> Result<Vec<(String, Step)>, String> {
    let names =
        Vec::from_iter((1..).zip(steps).map(|(place, step)| step.name.clone().unwrap_or(format!("{place}"))));
    let (mut unrolled, mut seen, mut settled) = (Vec::new(), BTreeSet::new(), 0);
    for (place, (name, step)) in names.iter().zip(steps).enumerate() {
        let is_name = name.len() <= 63
            && name.bytes().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == b'-');
        if name.is_empty() || !is_name {
            return Err(format!("the step name {name:?} must be 1 to 63 of a-z, 0-9 and -"));
        } else if !seen.insert(name) {
            return Err(format!("the step name {name:?} is used twice"));
        }
        unrolled.push((name.clone(), step.clone()));
        let first = match (&step.repeat_from, step.repeat) {
            (None, None) => continue,
            (None, Some(_)) => Some(place),
            (Some(from), rounds) => rounds.and(names[..=place].iter().position(|name| name == from)),
        };
        let first = first.filter(|first| *first >= settled).ok_or_else(|| {
            format!("step {name}: repeatFrom needs repeat, and an earlier step with no repeat since")
        })?;
        let (body, rounds) =
            (unrolled.split_off(unrolled.len() - 1 - (place - first)), step.repeat.unwrap_or(1));
        if rounds < 1 || unrolled.len() + body.len() * rounds as usize > MAX_STEPS {
            return Err(format!(
                "step {name}: repeat must be at least 1, and the limit is {MAX_STEPS} steps with all their rounds"
            ));
        } else if body.iter().any(|(_, step)| step.spawned) {
            return Err(format!("step {name}: a spawned step cannot repeat"));
        }
        for round in 1..=rounds {
            unrolled.extend(
                body.iter().map(|(name, step)| (format!("{name}.{round}"), in_round(step.clone(), round))),
            );
        }
        settled = place + 1;
    }
    if (1..=MAX_STEPS).contains(&unrolled.len()) {
        Ok(unrolled)
    } else {
        Err(format!("a job has from 1 to {MAX_STEPS} steps"))
    }
}

fn in_round(mut step: Step, round: i32) -> Step {
    let lists =
        [&mut step.command, &mut step.args, &mut step.inputs, &mut step.outputs].into_iter().flatten();
    for template in lists.chain(step.env.values_mut()).chain(&mut step.stdin).chain(&mut step.stdout) {
        let places = Vec::from_iter(
            placeholders(template, &[ROUND]).filter(|(_, name)| *name == ROUND).map(|(place, _)| place),
        );
        places.into_iter().rev().for_each(|place| template.replace_range(place, &round.to_string()));
    }
    step
}

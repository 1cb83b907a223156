//! Choosing a step's code, and so the platforms on which its tasks may run.

use std::collections::BTreeMap;

use covey_api::{ModuleSpec, Platform, Step};
use covey_proto::{WASI, v1};
use covey_tasks::{
    paths,
    programs::{SCRIPT, WINDOWS, usable_builds},
};

use crate::materials::{MAX_FILES, Materials};

/// The place in a module's `code` of the entry that a peer runs.
pub fn code_for(module: &ModuleSpec, platform: &str, has_sandbox: bool) -> Option<usize> {
    usable_builds(platform, has_sandbox)
        .find_map(|wanted| module.code.iter().position(|code| code.platform.name() == wanted))
}

/// What a step's tasks may run as their program: its first word, or each value of the parameter that stands there.
pub(crate) fn names(step: &Step) -> &[String] {
    let Some(first) = step.command.get(..1) else { return &[] };
    step.params.iter().find(|it| first[0] == format!("{{{}}}", it.name)).map_or(first, |it| &it.values)
}

/// As [`names`], with each value in the place of a parameter that is only a part of the name, as in `./bin/{version}`.
pub(crate) fn expanded_names(step: &Step) -> Vec<String> {
    step.params.iter().fold(names(step).into(), |names: Vec<String>, parameter| {
        let placeholder = format!("{{{}}}", parameter.name);
        let expand = |name: &String| match name.contains(&placeholder) {
            true => Vec::from_iter(parameter.values.iter().map(|value| name.replace(&placeholder, value))),
            false => vec![name.clone()],
        };
        names.iter().flat_map(expand).take(MAX_FILES).collect()
    })
}

/// Whether a program's name is a path in the task's folder, and not one of the peer's own programs.
pub(crate) fn is_brought(name: &str) -> bool {
    name.contains('/') && !matches!(name.as_bytes(), [b'/', ..] | [_, b':', b'/' | b'\\', ..])
}

/// The content of one of the job's own files.
pub(crate) fn data<'a>(materials: &'a Materials, name: &str) -> Option<&'a v1::Data> {
    materials.files.get(&paths::clean(name.as_bytes()).ok()?[..])?.data.as_ref()
}

/// Where a step's tasks may run.
#[derive(Default)]
pub(crate) struct Choice {
    /// By platform. Where it is empty, the command's first word names the program.
    pub code: BTreeMap<String, v1::Data>,
    /// Any of them. Empty for all of Linux, or for WASI code everywhere.
    pub platforms: Vec<String>,
}

impl Choice {
    pub fn is_only_wasi(&self) -> bool {
        self.code.keys().eq([WASI])
    }
}

/// `module` is a module's code. `is_rewritten` tells whether an earlier step writes a file of this name.
pub(crate) fn choose(
    step: &Step,
    module: BTreeMap<String, v1::Data>,
    materials: &Materials,
    is_rewritten: impl Fn(&str) -> bool,
) -> Result<Choice, String> {
    let Some(headers) = &materials.platforms else { return Ok(Choice::default()) };
    let asked = (step.needs.platform != Platform::Any).then(|| step.needs.platform.name());
    if step.solve.is_some() {
        let platforms = asked.filter(|it| *it != WASI).into_iter().map(Into::into).collect();
        return Ok(Choice { platforms, ..Choice::default() });
    }
    let built = |name: &str| {
        let data = data(materials, name).filter(|_| !is_rewritten(name))?;
        Some((*headers.get(&data.fingerprint())?, data))
    };
    let (programs, mut code) = (&expanded_names(step), module);
    let platform_of = |name: &String| match is_brought(name) {
        true => built(name).map(|(platform, _)| platform),
        // Programs for Linux can have such names too.
        false => (asked.is_none() && !name.starts_with('/') && name.to_ascii_lowercase().ends_with(".exe"))
            .then_some(WINDOWS),
    };
    if step.module.is_some() {
        // In the embedded mode, nobody has said what the program that stands in for a module is built for.
        let is_wasi = |data: &v1::Data| headers.get(&data.fingerprint()) == Some(&WASI);
        code = code
            .into_iter()
            .map(|(it, data)| (if is_wasi(&data) { WASI.into() } else { it }, data))
            .collect();
    } else {
        let own = programs.iter().find_map(platform_of);
        if let Some(other) = programs.iter().flat_map(platform_of).find(|it| Some(*it) != own) {
            return Err(format!(
                "the programs of one sweep are built for both {} and {other}",
                own.unwrap_or_default()
            ));
        } else if own != Some(WASI) && step.builds.is_empty() {
            return match (own, asked) {
                (_, Some(WASI)) => {
                    Err("with platform: wasi, the program must be a WebAssembly file of the job's".into())
                }
                (Some(own), Some(asked)) if own != asked => {
                    Err(format!("the program is built for {own}, and not {asked}"))
                }
                _ => Ok(Choice {
                    platforms: own.or(asked).into_iter().map(Into::into).collect(),
                    ..Choice::default()
                }),
            };
        } else if programs[..] != step.command[..1] {
            return Err("a sweep over programs takes no builds and no WebAssembly: give each a step".into());
        }
        for name in programs.iter().chain(&step.builds) {
            let unknown = || match data(materials, name) {
                Some(_) if is_rewritten(name) => {
                    format!("{name:?} is written by an earlier step, so it takes no builds")
                }
                Some(_) => {
                    format!("{name:?} is no program for a platform that Covey knows, as each build must be")
                }
                None => format!("{name:?} is none of the job's files, as a program with builds must be"),
            };
            let (platform, data) = built(name).ok_or_else(unknown)?;
            if code.insert(platform.into(), data.clone()).is_some_and(|earlier| earlier != *data) {
                return Err(format!("{name:?} is a second build for {platform}"));
            }
        }
    }
    narrow(step, code, asked, materials.local.as_ref().map(|local| local.platform))
}

/// Keeps only the code that can be used. `here` is the platform of the user's machine, in the embedded mode.
fn narrow(
    step: &Step,
    mut code: BTreeMap<String, v1::Data>,
    asked: Option<&str>,
    here: Option<&str>,
) -> Result<Choice, String> {
    let reaches_out = step.network || !step.host_folders.is_empty();
    if reaches_out && code.remove(WASI).is_some() && (code.is_empty() || asked == Some(WASI)) {
        return Err("a WebAssembly program can have no network and no hostFolders".into());
    }
    if let Some(wanted) = asked.filter(|it| here.is_none() || *it == WASI).or(here) {
        let entry = usable_builds(wanted, true).find_map(|platform| code.get_key_value(platform));
        let entry = entry.ok_or_else(|| format!("the program has no build for {wanted}"))?;
        let platforms = Vec::from_iter((wanted != WASI).then(|| wanted.into()));
        return Ok(Choice { code: [(entry.0.clone(), entry.1.clone())].into(), platforms });
    }
    let platforms = code.keys().flat_map(|platform| match platform.as_str() {
        // Unless the step names a platform, a script's interpreter is taken to be on Linux.
        SCRIPT => vec!["linux/amd64", "linux/arm64"],
        platform => vec![platform],
    });
    let platforms = std::collections::BTreeSet::from_iter(platforms).into_iter().map(Into::into).collect();
    Ok(Choice { code, platforms })
}

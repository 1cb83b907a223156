//! Whatever is stored is checked when it is read.

use std::fs;

use covey_e2e::{
    batch::results,
    eventually,
    formula::Formula,
    process::{Running, run, signal},
};
use rustix::process::Signal;

use super::{Folder, files_in};

/// Runs `trial` once for each seed, with one of the files under `name` damaged or deleted and the others whole.
fn with_damage(folder: &Folder, name: &str, seeds: u64, trial: impl Fn()) {
    let stored = files_in(&folder.path(name)).into_iter().map(|path| (fs::read(&path).unwrap(), path));
    let stored = Vec::from_iter(stored.filter(|(bytes, _)| !bytes.is_empty()));
    for (seed, (bytes, victim)) in (0..seeds).zip(stored.iter().cycle()) {
        stored.iter().for_each(|(bytes, path)| fs::write(path, bytes).unwrap());
        match seed % 11 {
            10 => fs::remove_file(victim).unwrap(),
            _ => fs::write(victim, covey_core::damage(bytes, seed)).unwrap(),
        }
        trial();
    }
}

/// COVEY_DAMAGE_SEEDS raises it for a longer run.
fn seeds(usual: u64) -> u64 {
    std::env::var("COVEY_DAMAGE_SEEDS").map_or(usual, |it| it.parse().unwrap())
}

#[test]
fn a_changed_cube_in_a_ledger_costs_only_work_and_is_reported() {
    let (folder, line) = (Folder::with(&[]), "solve f.cnf --strategy Split --threads 2 --state s");
    folder.write("f.cnf", Formula::endless().text());
    let first = Running::start(&mut folder.command(line));
    eventually("a ledger", || {
        fs::read_to_string(folder.path("s/ledger.json")).ok().filter(|it| it.len() > 700)
    });
    signal(first.pid(), Signal::INT);
    first.wait();
    // It stays sound JSON, and sound hex.
    let mut text = folder.read("s/ledger.json");
    let longest = text.split('"').max_by_key(|it| it.len()).unwrap();
    let at = text.find(longest).unwrap() + longest.len() * 3 / 4;
    text.replace_range(at..=at, if &text[at..=at] == "1" { "3" } else { "1" });
    folder.write("s/ledger.json", text);
    let ran = folder.covey(&format!("{line} --timeout 1"));
    assert!(ran.expect(0).err.contains("ledger.json") && !ran.err.contains("Continuing"), "{ran:#?}");
}

#[test]
fn no_damage_to_a_finished_state_folder_changes_its_answer() {
    let (folder, formula) = (Folder::with(&[]), Formula::planted(300, 1500, 3));
    folder.write("f.cnf", formula.text());
    let solve = || folder.covey("solve f.cnf --threads 1 --state s");
    formula.assert_model(&solve());
    let answer =
        files_in(&folder.path("s")).into_iter().find(|it| fs::read(it).unwrap().starts_with(b"CVYANS"));
    let (mut bytes, answer) = (fs::read(answer.as_ref().unwrap()).unwrap(), answer.unwrap());
    bytes.iter_mut().rev().take(20).for_each(|byte| *byte ^= 0xff);
    fs::write(&answer, bytes).unwrap();
    let ran = solve();
    formula.assert_model(&ran);
    assert!(ran.err.contains(answer.file_name().unwrap().to_str().unwrap()), "{ran:#?}");
    with_damage(&folder, "s", seeds(30), || formula.assert_model(&solve()));
}

#[test]
fn no_damage_to_a_half_done_state_folder_changes_its_answer() {
    let folder = Folder::with(&[]);
    let line = "solve f.cnf --strategy Split --threads 2 --state s";
    let formula = (15..).map(|bits| Formula::factoring(bits, true)).find(|formula| {
        fs::remove_dir_all(folder.path("s")).ok();
        folder.write("f.cnf", formula.text());
        let first = Running::start(&mut folder.command(line));
        eventually("a ledger", || folder.path("s/ledger.json").exists().then_some(()));
        signal(first.pid(), Signal::INT);
        first.wait().code == Some(0)
    });
    with_damage(&folder, "s", seeds(6), || formula.as_ref().unwrap().assert_model(&folder.covey(line)));
}

#[test]
fn a_cache_entry_that_is_damaged_or_under_another_name_is_not_believed() {
    let texts = [Formula::planted(50, 200, 1).text(), Formula::pigeonhole(3).text()];
    let folder = Folder::with(&[("sat.cnf", &texts[0]), ("unsat.cnf", &texts[1])]);
    let solve = || {
        let ran = run(&mut folder.command("solve sat.cnf unsat.cnf --json --threads 1"));
        assert_eq!(Vec::from_iter(results(ran.expect(0)).into_values()), ["SAT", "UNSAT"], "{ran:#?}");
        ran.err
    };
    solve();
    let names = texts.map(|text| blake3::hash(text.as_bytes()).to_hex().to_string());
    let [sat, unsat] = names.each_ref().map(|name| folder.path(&format!(".cache/covey/answers/{name}")));
    for (source, target, name) in [(&unsat, &sat, &names[0]), (&sat, &unsat, &names[1])] {
        fs::copy(source, target).unwrap();
        assert!(solve().contains(name));
    }
    with_damage(&folder, ".cache", seeds(24), || drop(solve()));
}

//! Cubes in order, deterministic runs, simplified formulas, and outputs that are compressed or piped.

use std::{fs, path::Path, process::Command};

use covey_e2e::{
    covey,
    formula::Formula,
    process::{Running, feed, run},
};
use serde_json::{Value, json};
use tempfile::TempDir;

fn solve(folder: &Path, line: &str) -> Command {
    let mut command = covey(&["solve"]);
    command.args(line.split(' ')).current_dir(folder);
    command
}

#[test]
fn each_cube_is_about_the_clauses_before_it() {
    let scratch = TempDir::new().unwrap();
    let (folder, text) = (scratch.path(), "p inccnf\n1 2 0\na -1 -2 0\na -1 0\n-2 0\na -1 0\na 3 0\n");
    fs::write(folder.join("f.icnf"), text).unwrap();
    let first = run(&mut solve(folder, "f.icnf"));
    assert!(
        first.expect(10).answer().starts_with("c model checked\nc cube 2\ns SATISFIABLE\nv -1 2 "),
        "{first:?}"
    );
    assert_eq!(feed(&mut solve(folder, "- --first-cube"), text).out, first.out);
    feed(&mut solve(folder, "-"), text).expect_error("--first-cube");
    let all = run(&mut solve(folder, "f.icnf --all-cubes --json"));
    let rows = all.expect(10).out.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let rows =
        Vec::from_iter(rows.map(|row| json!([row["cube"], row["result"], row["core"], row["model"][0]])));
    let expected = json!([
        [1, "UNSAT", [-1, -2], null],
        [2, "SAT", null, -1],
        [3, "UNSAT", [-1], null],
        [4, "SAT", null, 1]
    ]);
    assert_eq!(json!(rows), expected);
    assert!(run(&mut solve(folder, "f.icnf --assume=-2,-1,3")).expect(20).out.ends_with(" -1 0\n"));
    feed(&mut solve(folder, "- --first-cube"), format!("{text}-3 0\n")).expect_error("after the last cube");
    assert!(run(&mut solve(folder, "f.icnf --proof p")).expect(2).err.contains("one after the other"));

    Formula::endless().save(folder, "hard.cnf");
    fs::write(folder.join("cubes"), "a 1 -1 0\na 1 0\na 2 -2 0\n").unwrap();
    for limit in ["--conflicts 500", "--timeout 0.7"] {
        let ran = run(&mut solve(folder, &format!("hard.cnf --cubes cubes --all-cubes {limit}")));
        assert!(ran.expect(0).out.ends_with("c cube 2\ns UNKNOWN\nc cube 3\ns UNKNOWN\n"), "{ran:?}");
    }
}

#[test]
fn deterministic_runs_that_compete_for_the_cores_print_the_same() {
    let scratch = TempDir::new().unwrap();
    let formula = Formula::factoring(16, true);
    formula.save(scratch.path(), "sat.cnf");
    Formula::endless().save(scratch.path(), "endless.cnf");
    for line in ["sat.cnf", "endless.cnf --conflicts 40000"] {
        let start = |seed| {
            Running::start(&mut solve(
                scratch.path(),
                &format!("{line} --deterministic --threads 4 --json --seed {seed}"),
            ))
        };
        let [first, second, third, other] = [1, 1, 1, 2].map(start).map(Running::wait);
        let statistics = serde_json::from_str::<Value>(&first.out).unwrap()["statistics"].take();
        assert!(
            first.out == second.out && first.out == third.out && first.out != other.out,
            "{first:?} {second:?}"
        );
        assert!(statistics["lemmasImported"].as_u64() > Some(0), "{statistics}");
    }
    formula.assert_model(&feed(&mut solve(scratch.path(), "- --deterministic"), formula.text()));
    assert_eq!(
        run(&mut solve(scratch.path(), "endless.cnf --deterministic --timeout 0.2")).expect(0).out,
        "s UNKNOWN\n"
    );
}

#[test]
fn an_answer_records_its_seed_its_threads_and_the_release() {
    let scratch = TempDir::new().unwrap();
    Formula::pigeonhole(4).save(scratch.path(), "f.cnf");
    let (release, solve) =
        (env!("CARGO_PKG_VERSION"), |line: &str| run(&mut solve(scratch.path(), line)).out);
    assert!(
        solve("f.cnf --seed 7 --threads 3").contains(&format!("\nc seed 7, threads 3, Covey {release}\n"))
    );
    // A run with the seed 8 takes its answer from the one before.
    let runs = [
        ("--seed 7 --threads 3 --state one", 3),
        ("--seed 8 --threads 2 --state one", 3),
        ("--seed 7 --threads 2 --deterministic", 2),
        ("--seed 7 --report r.csv --state s", 1),
        ("--seed 8 --report r.csv --state s", 1),
    ];
    for (flags, threads) in runs {
        let answer = serde_json::from_str::<Value>(&solve(&format!("f.cnf --json {flags}"))).unwrap();
        assert_eq!(
            json!([answer["seed"], answer["threads"], answer["release"]]),
            json!([7, threads, release])
        );
    }
    assert!(
        fs::read_to_string(scratch.path().join("r.csv")).unwrap().ends_with(&format!(",7,1,{release}\n"))
    );
}

#[test]
fn a_simplified_formula_is_smaller_and_has_the_same_answer() {
    let scratch = TempDir::new().unwrap();
    let folder = scratch.path();
    for (has_model, code) in [(true, 10), (false, 20)] {
        let formula = Formula::factoring(14, has_model);
        formula.save(folder, "f.cnf");
        run(&mut solve(folder, "f.cnf --conflicts 10 -o out.cnf.xz")).expect(0);
        let simplified = Formula::read(&folder.join("out.cnf.xz")).unwrap();
        assert!((10..formula.text().len()).contains(&simplified.text().len()));
        run(&mut solve(folder, "out.cnf.xz")).expect(code);
    }
    let piped = run(&mut solve(folder, "f.cnf -o -"));
    assert!(
        piped.expect(20).out.ends_with(" 1\n0\n") && piped.err.ends_with("s UNSATISFIABLE\n"),
        "{piped:?}"
    );
    run(&mut solve(folder, "f.cnf -o ./f.cnf")).expect_error("is an input");
    run(&mut solve(folder, "out.cnf.xz -o f.cnf")).expect_error("would be lost");
}

#[test]
fn a_proof_is_piped_or_compressed_and_frat_is_refused_by_name() {
    let scratch = TempDir::new().unwrap();
    let folder = scratch.path();
    let file = Formula::pigeonhole(4).save(folder, "f.cnf");
    let verify = |proof: &[u8]| feed(covey(&["verify", "--proof", "-"]).arg(&file), proof);
    let piped = run(&mut solve(folder, "f.cnf --proof -"));
    assert!(piped.expect(20).err.starts_with("c proof checked\n"), "{piped:?}");
    verify(piped.out.as_bytes()).expect(0);
    run(&mut solve(folder, "f.cnf --proof p.drat.gz")).expect_proved();
    let compressed = fs::read(folder.join("p.drat.gz")).unwrap();
    assert!(compressed.starts_with(b"\x1f\x8b") && verify(&compressed).code == Some(0));
    for frat in [&b"c hello\no 1 1 2 0\na 5 2 0 l 1 2 0\n"[..], b"o\x02\x02\x04\0a\x0a\x04\0"] {
        assert!(verify(frat).expect(2).err.contains("FRAT"));
    }
}

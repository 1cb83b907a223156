//! Factors a number by master and workers over an object space. `examples/factor.yaml` runs it.
//!
//! The master puts ranges of divisors in, and workers replace each by the divisors that it holds.
//! A take commits together with its put, so no crash loses a range or reports one twice.

use std::{env, fs, io, time::Duration};

use covey_sdk::task::{self, Query, Space};

fn number(field: &[u8]) -> io::Result<u64> {
    String::from_utf8_lossy(field).parse().map_err(io::Error::other)
}

fn master(mut rest: u64, ranges: u64, workers: u64) -> io::Result<()> {
    let (space, begun) = (Space::default(), task::checkpoint_folder()?.join("begun"));
    if !begun.exists() {
        let width = rest.isqrt() / ranges + 1;
        let range =
            |at: u64| ["range".into(), rest.to_string(), (2 + at * width).to_string(), width.to_string()];
        space.out((0..ranges).map(range))?;
        (0..workers).try_for_each(|_| space.eval("worker", [""; 0]))?;
        fs::write(begun, "")?;
        task::checkpoint()?;
    }
    let reports =
        space.take(&Query::new([Some("divisors"), None]).count(ranges..=u64::MAX))?.unwrap_or_default();
    let divisors =
        reports.iter().flat_map(|report| report[1].split(|byte| *byte == b' ')).filter(|it| !it.is_empty());
    let (mut divisors, mut factors) = (divisors.map(number).collect::<io::Result<Vec<_>>>()?, Vec::new());
    divisors.sort_unstable();
    for divisor in divisors {
        while rest.is_multiple_of(divisor) {
            factors.push(divisor.to_string());
            rest /= divisor;
        }
    }
    factors.extend((rest > 1).then(|| rest.to_string()));
    println!("{} from {} ranges", factors.join(" x "), reports.len());
    Ok(())
}

fn worker() -> io::Result<()> {
    let (space, ranges) =
        (Space::default(), Query::new([Some("range"), None, None, None]).timeout(Duration::ZERO));
    // A range that another worker holds comes back if that one dies, and then so does that worker.
    while let Some(taken) = space.take(&ranges)? {
        let (whole, from, width) = (number(&taken[0][1])?, number(&taken[0][2])?, number(&taken[0][3])?);
        let divisors =
            (from..from + width).filter(|divisor| whole.is_multiple_of(*divisor)).map(|it| it.to_string());
        space.out([["divisors".into(), Vec::from_iter(divisors).join(" ")]])?;
        task::checkpoint()?;
    }
    Ok(())
}

fn main() -> io::Result<()> {
    match env::args().skip(1).map(|arg| number(arg.as_bytes())).collect::<io::Result<Vec<_>>>()?[..] {
        [whole @ (2..), ranges @ (1..), workers @ (1..)] => master(whole, ranges, workers),
        [] => worker(),
        _ => Err(io::Error::other("the master takes a number, and the counts of ranges and of workers")),
    }
}

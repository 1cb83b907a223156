//! A task for tests. Its first argument says what it does.

use std::{env, fs, hint::black_box, io, path::Path, thread, time::Duration};

use covey_platform::PLATFORM;
use covey_sdk::task::{self, Query, Space};

fn main() -> io::Result<()> {
    let args = Vec::from_iter(env::args().skip(1));
    let number = |text: &str| text.parse::<u64>().map_err(io::Error::other);
    match Vec::from_iter(args.iter().map(String::as_str))[..] {
        ["nothing"] => {}
        ["print", ref words @ ..] => println!("{words:?} {:?}", env::var("WORD").ok()),
        ["cat", path] => print!("{}", fs::read_to_string(path)?),
        ["stdin"] => _ = io::copy(&mut io::stdin(), &mut io::stdout())?,
        ["sign", input, output] => {
            Path::new(output).parent().map(fs::create_dir_all).transpose()?;
            fs::write(output, format!("{} on {PLATFORM}", fs::read_to_string(input)?))?
        }
        ["sleep", millis, word] => {
            thread::sleep(Duration::from_millis(number(millis)?));
            println!("{word} on {PLATFORM}");
        }
        ["eat"] => loop {
            black_box(vec![1u8; 1 << 20]).leak();
            thread::sleep(Duration::from_millis(2));
        },
        ["spin"] => while black_box(true) {},
        // It fails after each checkpoint, until it has been tried so many times.
        ["count", tries] => {
            let file = task::checkpoint_folder()?.join("count");
            let count = fs::read_to_string(&file).map_or(Ok(0), |text| number(&text))? + 1;
            fs::write(&file, count.to_string())?;
            Space::default().out([["try"]])?;
            task::checkpoint()?;
            if count < number(tries)? {
                return Err(io::Error::other("not yet"));
            }
            println!("{:?}", Space::default().rm(&Query::new([Some("try")]).count(1..=100))?);
        }
        _ => return Err(io::ErrorKind::InvalidInput.into()),
    }
    Ok(())
}

//! A module for the tests. It serves the name in its first argument, and does what each caller's line says.

use std::{
    env, fs,
    hint::black_box,
    io::{self, BufRead, BufReader, Read, Write},
    net::TcpStream,
    os::unix::{
        fs::PermissionsExt,
        net::{UnixListener, UnixStream},
    },
    process::Command,
    thread,
};

fn main() -> io::Result<()> {
    for caller in
        UnixListener::bind(format!("provides/{}", env::args().nth(1).unwrap_or_default()))?.incoming()
    {
        let caller = caller?;
        let copy = caller.try_clone()?;
        // At the cap on processes there is no room for a thread until the last caller's has ended.
        if thread::Builder::new().spawn(move || answer(copy)).is_err() {
            answer(caller)?;
        }
    }
    Ok(())
}

fn answer(mut caller: UnixStream) -> io::Result<()> {
    let mut line = String::new();
    BufReader::new(&caller).read_line(&mut line)?;
    caller.write_all(obey(line.trim_end()).unwrap_or_else(|error| format!("error: {error}")).as_bytes())
}

fn obey(line: &str) -> io::Result<String> {
    let (verb, rest) = line.split_once(' ').unwrap_or((line, ""));
    let (done, mebibyte) = (|()| "done".to_owned(), || vec![1; 1 << 20]);
    match verb {
        "read" => fs::read_to_string(rest),
        "write" => fs::write(rest, "secret").map(done),
        "chmod" => fs::set_permissions(rest, PermissionsExt::from_mode(0o777)).map(done),
        "link" => Ok(fs::read_link(rest)?.display().to_string()),
        "env" => Ok(env::var(rest).unwrap_or_default()),
        "tcp" => TcpStream::connect(rest).map(drop).map(done),
        "unix" => UnixStream::connect(rest).map(drop).map(done),
        "call" => {
            let (service, line) = rest.split_once(' ').unwrap_or_default();
            let (mut socket, mut reply) = (UnixStream::connect(format!("uses/{service}"))?, String::new());
            writeln!(socket, "{line}")?;
            socket.read_to_string(&mut reply).map(|_| reply)
        }
        // These three go far past the tests' caps, but stop by themselves if a cap fails.
        "eat" => Ok(black_box(Vec::from_iter((0..200).map(|_| mebibyte()))).leak().len().to_string()),
        "fill" => (0..100).try_for_each(|number| fs::write(format!("file-{number}"), mebibyte())).map(done),
        "fork" => {
            Ok((0..100).take_while(|_| Command::new("sleep").arg("600").spawn().is_ok()).count().to_string())
        }
        _ => Err(io::ErrorKind::InvalidInput.into()),
    }
}

//! What every system's module must do. `make test-windows` and `make test-arm` run these there too.

use std::{
    fs,
    io::{Read, Write},
    thread,
    time::Duration,
};

use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::{calls, control, files, names};

#[test]
fn each_caller_gets_the_reply_to_its_own_request_until_the_listener_is_woken() {
    let folder = tempfile::tempdir().unwrap();
    let mut listener = calls::Listener::bind(folder.path()).unwrap();
    let waker = listener.waker().unwrap();
    let server = thread::spawn(move || {
        while let Some(mut call) = listener.accept().unwrap() {
            let request = call.request(u64::MAX).unwrap();
            assert!(call.is_waiting());
            call.reply(&request.repeat(2)).unwrap();
        }
    });
    thread::scope(|scope| {
        for (byte, length) in [(1, 1), (2, 70_000), (3, 1 << 20), (4, 9)] {
            let folder = folder.path();
            scope.spawn(move || {
                assert!(calls::call(folder, &vec![byte; length]).unwrap() == vec![byte; 2 * length])
            });
        }
    });
    waker.wake().unwrap();
    server.join().unwrap();
}

#[tokio::test]
async fn the_control_socket_answers_only_while_it_has_a_listener() {
    let folder = files::private_temporary_folder().unwrap();
    let path = folder.path().to_owned();
    let ask = move || {
        let mut stream = control::connect(&path, "socket", Duration::from_secs(60)).unwrap()?;
        let mut reply = String::new();
        stream.write_all(b"?").and_then(|()| stream.read_to_string(&mut reply)).unwrap();
        Some(reply)
    };
    assert_eq!(ask(), None);
    let mut listener = control::Listener::bind(folder.path(), "socket").unwrap();
    let reply = tokio::task::spawn_blocking(ask);
    let mut caller = listener.accept().await.unwrap();
    assert_eq!(caller.read_u8().await.unwrap(), b'?');
    caller.write_all(b"well").await.unwrap();
    drop(caller);
    assert_eq!(reply.await.unwrap().as_deref(), Some("well"));
}

#[test]
fn a_file_is_replaced_and_a_read_only_one_removed_at_any_depth() {
    let root = files::private_temporary_folder().unwrap();
    let folder = names::join(root.path(), ["a long name of a folder"; 15].join("/").as_bytes());
    files::create_private_folder(folder.parent().unwrap()).and_then(|()| fs::create_dir(&folder)).unwrap();
    let (path, link) = (folder.join("file"), folder.join("link"));
    fs::write(&path, "old").unwrap();
    let (before, mut new) = (files::stamp(&path).unwrap(), files::temporary_in(&folder, false).unwrap());
    new.write_all(b"new").unwrap();
    files::replace(new, &path).unwrap();
    assert_eq!(fs::read(&path).unwrap(), b"new");
    assert_ne!(files::stamp(&path).unwrap(), before);

    fs::hard_link(&path, &link).unwrap();
    assert_eq!(files::identity(&path).unwrap(), files::identity(&link).unwrap());
    assert_eq!(files::link_count(&path).unwrap(), 2);
    let read_only = files::Mode { writable: false, executable: false };
    files::create_new(&folder.join("input"), read_only).unwrap().write_all(b"x").unwrap();
    assert!(folder.join("input").metadata().unwrap().permissions().readonly());
    files::remove_all(root.path()).unwrap();
    assert!(!root.path().exists());
}

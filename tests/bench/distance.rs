//! Puts Postgres as far from the services as it is in a cloud.
//!
//! This uses threads, since the runtime's timers are too coarse for a millisecond.

use std::{
    io::{self, Read, Write},
    net::{Shutdown, TcpListener, TcpStream},
    os::unix::net::UnixStream,
    sync::mpsc,
    thread,
    time::{Duration, Instant},
};

use muster_tests::project::Project;

/// Has a project that is yet to be started reach its database through a proxy, which adds `delay` to each round trip.
pub fn add(project: &mut Project, delay: Duration) {
    let address = project.address(2, 5432);
    let url = format!("postgres://muster@{address}/postgres?sslmode=disable");
    let direct = project.env.insert("MUSTER_DATABASE_URL".into(), url).unwrap();
    let socket = format!("{}/.s.PGSQL.5432", direct.rsplit_once("host=").unwrap().1);
    let listener = TcpListener::bind(address).unwrap();
    thread::spawn(move || {
        for service in listener.incoming().flatten() {
            let _ = UnixStream::connect(&socket).and_then(|database| join(service, database, delay));
        }
    });
}

fn join(mut service: TcpStream, mut database: UnixStream, delay: Duration) -> io::Result<()> {
    service.set_nodelay(true)?;
    let (mut requests, mut to_database) = (service.try_clone()?, database.try_clone()?);
    thread::spawn(move || {
        let _ = io::copy(&mut requests, &mut to_database);
        to_database.shutdown(Shutdown::Both)
    });
    // Replies that follow each other are under way together, as on a wire.
    let (wire, arriving) = mpsc::channel();
    thread::spawn(move || {
        let mut buffer = vec![0; 64 << 10];
        while let Ok(length @ 1..) = database.read(&mut buffer)
            && wire.send((Instant::now() + delay, buffer[..length].to_vec())).is_ok()
        {}
    });
    thread::spawn(move || {
        for (due, bytes) in arriving {
            thread::sleep(due.saturating_duration_since(Instant::now()));
            service.write_all(&bytes)?;
        }
        service.shutdown(Shutdown::Both)
    });
    Ok(())
}

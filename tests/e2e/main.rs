//! End-to-end tests: the `muster` binary on real Postgres and Redis. One test program, because each takes long to link.

mod access;
mod accounts;
mod apps;
mod assimilation;
mod audit;
mod backup;
mod bad_input;
mod batches;
mod browser;
mod credit;
mod dispatch;
mod docs;
mod faults;
mod import;
mod launcher;
mod lifecycle;
mod limits;
mod locality;
mod managers;
mod model;
mod observability;
mod pages;
mod placement;
mod profiles;
mod queues;
mod remote;
mod retention;
mod s3;
mod services;
mod simulation;
mod stock_client;
mod stock_features;
mod submission;
mod takeover;
mod targets;
mod tour;
mod transfers;
mod up;
mod upgrade;
mod validation;

/// What a job with the default estimate earns for one valid copy.
const CREDIT: f64 = 8.333333;

fn assert_close(got: f64, want: f64) {
    assert!((got - want).abs() < 1e-6, "{got} is not {want}");
}

/// Runs Python with `input`, to have our formats read by libraries that are not ours.
fn python_reads(script: &str, input: &[u8]) -> String {
    let mut file = tempfile::tempfile().unwrap();
    std::io::Write::write_all(&mut file, input).and_then(|()| std::io::Seek::rewind(&mut file)).unwrap();
    let script = format!(
        "import gzip, io, sys, zipfile, xml.etree.ElementTree as xml\ndata = sys.stdin.buffer.read()\n{script}"
    );
    let output = std::process::Command::new("python3").args(["-c", &script]).stdin(file).output().unwrap();
    assert!(output.status.success(), "{}{}", String::from_utf8_lossy(&output.stderr), String::from_utf8_lossy(input));
    String::from_utf8(output.stdout).unwrap().trim_end().to_owned()
}

/// Each file of a zip archive, as `NAME=CONTENT`, in order of name.
fn unzipped(archive: &[u8]) -> String {
    python_reads(
        "z = zipfile.ZipFile(io.BytesIO(data))\nprint(*(f'{name}={z.read(name).decode()}' for name in sorted(z.namelist())))",
        archive,
    )
}

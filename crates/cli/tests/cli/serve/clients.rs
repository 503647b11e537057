//! Clients that are many, slow or gone, and stopping. A batch that waits for a day holds requests in the queue.

use std::io::Read;

use serde_json::json;

#[cfg(target_os = "linux")]
pub use self::signals::{exit_status, signal};
use super::client::{Connection, Server};
use super::{bytes_of, request, serve, wait_until};
use crate::Folder;

const HOLDING: &str = "--max-batch 3 --batch-delay 86400";

/// A connection on which this much has been sent.
pub fn begin(server: &Server, bytes: &[u8]) -> Connection {
    let mut connection = server.connect().unwrap();
    connection.send(bytes).unwrap();
    connection
}

#[test]
fn requests_that_wait_together_share_a_run() {
    let server = serve(&Folder::new(), HOLDING);
    for mut connection in [(); 3].map(|()| begin(&server, &bytes_of(&request()))) {
        connection.receive().unwrap().check_scores();
    }
    assert_eq!(server.metric(&["streamloom_runs_total"]).unwrap(), 1.0);
}

#[test]
fn a_full_queue_refuses_until_a_client_leaves_and_so_cancels() {
    let server = serve(&Folder::new(), &format!("{HOLDING} --max-queue 2"));
    let [leaving, _staying] = [(); 2].map(|()| begin(&server, &bytes_of(&request())));
    server.wait_for("streamloom_pending_requests", 2);
    server.infer(&request()).check_error(429, &["full"]);
    server.get("/v2/health/ready").unwrap().check(200);

    drop(leaving);
    server.wait_for("streamloom_cancelled_total", 1);
    server.wait_for(r#"code="499""#, 1);
    assert_eq!(server.metric(&["streamloom_runs_total"]).unwrap(), 0.0);
}

#[test]
fn a_timeout_ends_the_wait_for_a_batch_or_else_the_request() {
    let server = serve(&Folder::new(), HOLDING);
    let mut hurried = request();
    // A microsecond is over before the shape is planned.
    hurried["parameters"] = json!({"timeout": 1});
    server.infer(&hurried).check_error(503, &["deadline"]);
    hurried["parameters"] = json!({"timeout": 100_000_000});
    server.infer(&hurried).check_scores();
}

#[test]
fn connections_over_the_limit_are_refused() {
    let server = serve(&Folder::new(), "--max-connections 2");
    let bytes = bytes_of(&request());
    let [mut first, mut second] = [(); 2].map(|()| server.connect().unwrap());
    server.send(&bytes).check_error(503, &["--max-connections"]);
    first.exchange(&bytes).unwrap().check_scores();
    second.exchange(&bytes).unwrap().check_scores();
    drop(first);
    wait_until("a free place", || server.send(&bytes).status == 200);
}

#[test]
fn slow_senders_hold_up_nobody() {
    let server = serve(&Folder::new(), "--max-queue 1");
    let bytes = bytes_of(&request());
    let cuts = (0..bytes.len()).step_by(5);
    let slow = Vec::from_iter(cuts.map(|cut| (begin(&server, &bytes[..cut]), cut)));
    server.infer(&request()).check_scores();
    for (mut connection, cut) in slow {
        connection.exchange(&bytes[cut..]).unwrap().check_scores();
    }
}

#[test]
fn a_client_that_stalls_is_cut_off() {
    let server = serve(&Folder::new(), "--client-timeout 0.2");
    let bytes = bytes_of(&request());
    let [silent, in_headers, mut in_body] =
        [0, 20, bytes.len() - 1].map(|cut| begin(&server, &bytes[..cut]));
    in_body.receive().unwrap().check_error(408, &["200ms"]);
    for mut connection in [silent, in_headers, in_body] {
        assert_eq!(connection.0.read(&mut [0]).unwrap(), 0);
    }
}

#[cfg(unix)]
mod signals {
    use std::process::Command;

    use super::*;
    use crate::serve::client::post;
    use crate::writer::{FLOAT, input, integers, model, node};

    /// Returns once the server has stopped listening.
    pub fn signal(server: &Server, name: &str) {
        let kill = format!("kill -{name} {}", server.process.id());
        assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
        wait_until("the listener to close", || server.connect().is_err());
    }

    pub fn exit_status(mut server: Server) -> Option<i32> {
        wait_until("the exit", || server.process.try_wait().unwrap().is_some());
        server.process.wait().unwrap().code()
    }

    /// A request whose headers the server has read, and its body.
    fn arriving(server: &Server) -> (Connection, Vec<u8>) {
        let body = request().to_string().into_bytes();
        let bytes = post("model", "Expect: 100-continue\r\n", &body);
        let mut connection = begin(server, &bytes[..bytes.len() - body.len()]);
        assert_eq!(connection.receive().unwrap().status, 100);
        (connection, body)
    }

    #[test]
    fn sigterm_finishes_what_was_accepted_and_exits_with_0() {
        let server = serve(&Folder::new(), &format!("{HOLDING} --client-timeout 86400"));
        let _idle = server.connect().unwrap();
        let mut queued = begin(&server, &bytes_of(&request()));
        server.wait_for("streamloom_pending_requests", 1);
        let (mut late, body) = arriving(&server);
        signal(&server, "TERM");
        late.exchange(&body).unwrap().check_scores();
        queued.receive().unwrap().check_scores();
        assert_eq!(exit_status(server), Some(0));
    }

    #[test]
    fn a_second_signal_waits_for_nobody() {
        let server = serve(&Folder::new(), "--client-timeout 86400");
        let _late = arriving(&server);
        signal(&server, "INT");
        signal(&server, "INT");
        assert_eq!(exit_status(server), Some(1));
    }

    #[test]
    fn a_client_that_never_reads_its_answer_cannot_prevent_the_exit() {
        // The answer is more than the sockets hold.
        let size = integers("size", &[8 << 20]);
        let nodes = [node("Expand", "x size", "y")];
        let folder = Folder::new();
        folder.write("model.onnx", model(13, &[input("x", FLOAT, "1")], &[size], &nodes, "y"));
        let server = serve(&folder, "--client-timeout 2");
        let x = json!({"name": "x", "datatype": "FP32", "shape": [1], "data": [1]});
        let request = json!({"inputs": [x], "parameters": {"binary_data_output": true}});
        let mut deaf = begin(&server, &bytes_of(&request));
        deaf.0.get_ref().peek(&mut [0]).unwrap();
        signal(&server, "TERM");
        assert_eq!(exit_status(server), Some(0));
        assert!(deaf.receive().is_err());
    }
}

//! A scripted loopback HTTP server for tests.

use std::io::{self, BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::mpsc::{self, Receiver};

/// Sends one response for each connection. Returns the server's URL, and the header lines of each request.
pub fn start_server(responses: Vec<Vec<u8>>) -> (String, Receiver<Vec<String>>) {
    let (listener, (sender, requests)) = (TcpListener::bind("127.0.0.1:0").unwrap(), mpsc::channel());
    let url = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for (index, stream) in listener.incoming().flatten().enumerate() {
            let lines = BufReader::new(&stream).lines().map_while(io::Result::ok).take_while(|line| !line.is_empty());
            sender.send(lines.collect()).ok();
            (&stream).write_all(&responses[index.min(responses.len() - 1)]).ok();
        }
    });
    (url, requests)
}

pub fn build_response(status: &str, content_length: usize, body: impl AsRef<[u8]>) -> Vec<u8> {
    [format!("HTTP/1.1 {status}\r\nContent-Length: {content_length}\r\n\r\n").as_bytes(), body.as_ref()].concat()
}

//! Downloads from mock servers on the loopback interface.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

use tempfile::TempDir;

use super::*;

const COMMIT: &str = "0123456789abcdef0123456789abcdef01234567";
const OTHER_COMMIT: &str = "fedcba9876543210fedcba9876543210fedcba98";
const CONTENT: &str = "abc";
/// The SHA-256 of `CONTENT`, from FIPS 180-2.
const CONTENT_SHA256: &str = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";

/// Sends one scripted response per request, and records each request's head in lower case.
struct MockServer {
    url: String,
    requests: Receiver<String>,
}

impl MockServer {
    fn start(responses: Vec<String>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (url, (sender, requests)) = (format!("http://{}", listener.local_addr().unwrap()), mpsc::channel());
        std::thread::spawn(move || {
            for (response, stream) in responses.iter().zip(listener.incoming()) {
                let mut stream = stream.unwrap();
                let lines = BufReader::new(&stream).lines().map(Result::unwrap).take_while(|line| !line.is_empty());
                sender.send(lines.collect::<Vec<_>>().join("\n").to_lowercase()).ok();
                stream.write_all(response.as_bytes()).unwrap();
            }
        });
        Self { url, requests }
    }

    fn take_requests(&self) -> Vec<String> {
        self.requests.try_iter().collect()
    }
}

/// `head` is the status, followed by any headers.
fn format_response(head: &str, body: &str) -> String {
    format!(
        "HTTP/1.1 {}\r\ncontent-length: {}\r\nconnection: close\r\n\r\n{body}",
        head.replace('\n', "\r\n"),
        body.len()
    )
}

fn format_truncated_response() -> String {
    format_response("200 OK", CONTENT).strip_suffix("bc").unwrap().into()
}

/// An empty `HF_HOME`, with a mock hub as `HF_ENDPOINT`.
struct HubFixture {
    home: TempDir,
    server: MockServer,
}

impl HubFixture {
    fn new(responses: Vec<String>) -> Self {
        Self { home: tempfile::tempdir().unwrap(), server: MockServer::start(responses) }
    }

    fn fetch_snapshot(&self, revision: Option<&str>, variables: &[(&str, &str)]) -> Result<PathBuf, String> {
        let defaults = [("HF_HOME", self.home.path().to_str().unwrap()), ("HF_ENDPOINT", &self.server.url)];
        let settings = Settings { retry_delay: Duration::ZERO, ..parse_settings(&[variables, &defaults].concat()) };
        let repository = Repository::new(&settings, "owner/model", revision);
        repository.and_then(|repository| repository.fetch_snapshot(&["config.json"])).map_err(|error| error.to_string())
    }

    fn get_snapshot_path(&self, commit: &str) -> PathBuf {
        self.home.path().join("hub/models--owner--model/snapshots").join(commit)
    }

    #[track_caller]
    fn assert_downloads(&self, revision: Option<&str>, variables: &[(&str, &str)]) {
        let snapshot = self.fetch_snapshot(revision, variables).unwrap();
        assert_eq!(snapshot, self.get_snapshot_path(COMMIT));
        assert_eq!(fs::read_to_string(snapshot.join("config.json")).unwrap(), CONTENT);
    }
}

fn parse_settings(variables: &[(&str, &str)]) -> Settings {
    Settings::from_variables(|name| variables.iter().find(|(key, _)| *key == name).map(|(_, value)| value.to_string()))
}

#[test]
fn renamed_repository_is_downloaded_and_then_loads_offline() {
    let fixture = HubFixture::new(vec![
        format_response("307 Temporary Redirect\nlocation: /owner/renamed/resolve/main/config.json", ""),
        format_response(&format!("200 OK\nx-repo-commit: {COMMIT}"), ""),
        format_response("200 OK", CONTENT),
    ]);
    fixture.assert_downloads(None, &[]);
    let requests = fixture.server.take_requests();
    assert!(requests[1].starts_with("head /owner/renamed/resolve/main/config.json "), "{requests:?}");
    assert!(requests[2].starts_with(&format!("get /owner/model/resolve/{COMMIT}/config.json ")), "{requests:?}");

    let offline = [("HF_HUB_OFFLINE", "1")];
    fixture.assert_downloads(None, &offline);
    fixture.assert_downloads(Some(COMMIT), &offline);
    let message = fixture.fetch_snapshot(Some(OTHER_COMMIT), &offline).unwrap_err();
    assert!(message.contains("HF_HUB_OFFLINE") && message.contains(OTHER_COMMIT), "{message}");
}

#[test]
fn pinned_commit_overrides_the_cached_branch() {
    let fixture = HubFixture::new(vec![format_response("200 OK", CONTENT)]);
    let ref_path = fixture.home.path().join("hub/models--owner--model/refs/main");
    fs::create_dir_all(ref_path.parent().unwrap()).unwrap();
    fs::write(&ref_path, OTHER_COMMIT).unwrap();
    fixture.assert_downloads(Some(COMMIT), &[]);
    assert_eq!(fs::read_to_string(&ref_path).unwrap(), OTHER_COMMIT);

    fs::remove_file(ref_path).unwrap();
    fixture.assert_downloads(None, &[("HF_HUB_OFFLINE", "1")]);
}

#[test]
fn rate_limits_and_server_errors_are_retried_five_times() {
    let failures =
        ["429 Too Many Requests\nretry-after: 0", "503 Service Unavailable"].map(|head| format_response(head, ""));
    let fixture = HubFixture::new([&failures[..], &[format_response("200 OK", CONTENT)]].concat());
    fixture.assert_downloads(Some(COMMIT), &[]);

    for (status, request_count) in [("429 Too Many Requests", 6), ("404 Not Found", 1), ("401 Unauthorized", 1)] {
        let fixture = HubFixture::new(vec![format_response(status, ""); 7]);
        assert!(fixture.fetch_snapshot(Some(COMMIT), &[]).unwrap_err().contains(status));
        assert_eq!(fixture.server.take_requests().len(), request_count);
    }
}

#[test]
fn interrupted_download_resumes_with_or_without_range_support() {
    for remainder in [format_response("206 Partial Content", "bc"), format_response("200 OK", CONTENT)] {
        let fixture = HubFixture::new(vec![format_truncated_response(), remainder]);
        fixture.assert_downloads(Some(COMMIT), &[]);
        assert!(fixture.server.take_requests()[1].contains("range: bytes=1-"));
    }
}

#[test]
fn truncated_or_corrupt_download_leaves_no_file() {
    let corrupt = format_response(&format!("200 OK\nx-linked-etag: \"{CONTENT_SHA256}\""), "abd");
    for (responses, expected) in
        [(vec![format_truncated_response(); 6], "config.json: "), (vec![corrupt], CONTENT_SHA256)]
    {
        let fixture = HubFixture::new(responses);
        let message = fixture.fetch_snapshot(Some(COMMIT), &[]).unwrap_err();
        assert!(message.contains(expected), "{message}");
        assert_eq!(fs::read_dir(fixture.get_snapshot_path(COMMIT)).unwrap().count(), 0);
    }
}

#[test]
fn token_is_sent_to_the_hub_and_not_to_the_cdn() {
    for (variables, expected) in [
        (&[("HF_TOKEN", "from_variable")][..], Some("from_variable")),
        (&[], Some("from_file")),
        (&[("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1")], None),
    ] {
        let cdn = MockServer::start(vec![format_response(&format!("200 OK\netag: \"{}\"", "0".repeat(64)), CONTENT)]);
        let redirect = format!("302 Found\nlocation: {}/blob\nx-linked-etag: \"{CONTENT_SHA256}\"", cdn.url);
        let fixture = HubFixture::new(vec![format_response(&redirect, "")]);
        fs::write(fixture.home.path().join("token"), "from_file\n").unwrap();
        fixture.assert_downloads(Some(COMMIT), variables);
        let request = &fixture.server.take_requests()[0];
        assert_eq!(request.lines().find_map(|line| line.strip_prefix("authorization: bearer ")), expected);
        assert!(!cdn.take_requests()[0].contains("authorization"));
    }
}

#[test]
fn scheme_proxy_takes_precedence_over_all_proxy() {
    let (proxy, socks_proxy) =
        (MockServer::start(vec![format_response("502 Bad Gateway", ""); 6]), MockServer::start(vec![]));
    let socks_url = socks_proxy.url.replace("http", "socks5");
    let fixture = HubFixture::new(vec![format_response("200 OK", CONTENT)]);
    let variables = [("all_proxy", socks_url.as_str()), ("HTTP_PROXY", &proxy.url)];
    assert!(fixture.fetch_snapshot(Some(COMMIT), &variables).is_err());
    assert!(proxy.take_requests()[0].contains(fixture.server.url.trim_start_matches("http://")));
    fixture.assert_downloads(Some(COMMIT), &[&variables[..], &[("NO_PROXY", "localhost, 127.0.0.1")]].concat());

    let home = ("HF_HOME", fixture.home.path().to_str().unwrap());
    let https_settings = parse_settings(&[home, ("all_proxy", &socks_url), ("HTTPS_PROXY", &proxy.url)]);
    assert_eq!(https_settings.proxy, Some(proxy.url));
}

#[test]
fn name_and_revision_must_be_single_path_components() {
    let fixture = HubFixture::new(Vec::new());
    assert!(fixture.fetch_snapshot(Some("../main"), &[]).unwrap_err().contains("text_encoder_revision"));
    let settings = parse_settings(&[("HF_HOME", fixture.home.path().to_str().unwrap())]);
    assert!(matches!(Repository::new(&settings, "../model", None), Err(TextError::UnknownSource(_))));
}

//! How client commands reach a server: the same state machine as the browser's, driven over plain HTTP.

use std::{collections::HashMap, time::Duration};

use anyhow::{Context, anyhow, bail, ensure};
use clap::Args;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use tokio::{
    task::{AbortHandle, JoinSet},
    time::Instant,
};
use wakeline_protocol::{
    Code, Error, Grant, RunId, WorkspaceId,
    capability::Access,
    client::{self, Call, Client, Fetch, Options, Response, Source, State},
    json,
    requests::{BRANCH_CAPABILITY_HEADER, MintBody, Minted, Request},
};

use super::{Home, serve::ADDRESS_FILE, terminal};
use crate::{access::KeySource, clock, files, random};

/// How long a command tries to reach a server for the first time. A wrong address should not look like a hang.
const FIRST_CONTACT: Duration = Duration::from_secs(3);
const LOCAL_TTL_MS: u64 = 3_600_000;

pub type Json = Box<RawValue>;
pub type Output = client::Output<Json>;

/// Which server to call, and as whom. Beside a local server's data folder, none of it is needed.
#[derive(Args)]
#[command(next_help_heading = "Server")]
pub struct Destination {
    /// The server [default: the one that last used the data folder]
    #[arg(long, env = "WAKELINE_URL")]
    url: Option<String>,
    /// The workspace, when the capability comes from the server's keys and not from WAKELINE_CAPABILITY
    #[arg(long, value_name = "ID", default_value = WorkspaceId::DEFAULT, value_parser = WorkspaceId::new)]
    workspace: WorkspaceId,
    /// How long to keep trying while the server is away
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = humantime::parse_duration)]
    patience: Duration,
    #[command(flatten)]
    home: Home,
}

pub struct Remote {
    pub client: Client<Json>,
    pub url: String,
    pub patience: Duration,
    /// Where there is no WAKELINE_CAPABILITY.
    local: Option<LocalKeys>,
    http: reqwest::Client,
    fetches: JoinSet<(u32, Result<Response<Json>, String>)>,
    aborts: HashMap<u32, AbortHandle>,
    /// The state machine's clock, which must not run backwards.
    started: (Instant, u64),
    has_connected: bool,
    /// Why nothing is getting through, if that is known.
    trouble: Option<String>,
    tells_of_outages: bool,
}

struct LocalKeys {
    source: KeySource,
    workspace: WorkspaceId,
    /// No more than the command needs.
    own: MintBody,
}

impl Destination {
    /// Prepares to call the server with `access` to one run, or to the workspace.
    pub fn open(&self, access: Access, run_id: Option<&RunId>) -> anyhow::Result<Remote> {
        let config = self.home.config()?;
        let recorded = || {
            files::read_text(&config.data.join(ADDRESS_FILE)).unwrap_or_else(|_| format!("http://{}", config.listen))
        };
        let url = self.url.clone().unwrap_or_else(recorded).trim().trim_end_matches('/').to_owned();
        let is_usable =
            |url: reqwest::Url| url.scheme().starts_with("http") && url.query().or(url.fragment()).is_none();
        ensure!(
            reqwest::Url::parse(&url).is_ok_and(is_usable),
            "the server's URL must look like http://127.0.0.1:7420"
        );

        let (capability, local) = match std::env::var_os("WAKELINE_CAPABILITY") {
            Some(capability) => (Source::Fixed(capability.to_string_lossy().into()), None),
            None => {
                let source = KeySource::existing(&config)?;
                ensure!(
                    !source.is_missing(),
                    "there are no keys in {}. Run this beside a server's data folder (`wakeline serve` makes one), \
                     name it with --data, or set WAKELINE_URL and WAKELINE_CAPABILITY",
                    config.data.display()
                );
                let own = MintBody::new(access, LOCAL_TTL_MS, run_id.filter(|run_id| !run_id.is_reserved()).cloned());
                (Source::Asked, Some(LocalKeys { source, workspace: self.workspace.clone(), own }))
            }
        };
        let entropy = [(); 4].map(|()| u64::from_le_bytes(random::bytes()));
        let mut http = reqwest::Client::builder().redirect(reqwest::redirect::Policy::none());
        if !url.starts_with("https:") {
            // Loading the system's certificates takes time, and fails on a machine that has none.
            http = http.tls_certs_only([]);
        }
        Ok(Remote {
            client: Client::new(Options { capability, has_socket: false, held_polls: usize::MAX, entropy }),
            http: http.build()?,
            url,
            patience: self.patience,
            local,
            fetches: JoinSet::new(),
            aborts: HashMap::new(),
            started: (Instant::now(), clock::now_ms()),
            has_connected: false,
            trouble: None,
            tells_of_outages: false,
        })
    }
}

impl Remote {
    pub fn now_ms(&self) -> u64 {
        self.started.1 + self.started.0.elapsed().as_millis() as u64
    }

    /// Signs a capability here, if this command has the server's keys.
    pub fn mint_locally(&self, request: &MintBody) -> Option<anyhow::Result<Minted>> {
        let LocalKeys { source, workspace, .. } = self.local.as_ref()?;
        let mint = |keyrings| {
            Ok(Grant::owner(workspace.clone()).mint(&keyrings, request, clock::now_ms(), random::bytes())?)
        };
        Some(source.load().and_then(mint))
    }

    pub async fn call<R: Request<Reply: DeserializeOwned>>(
        &mut self,
        params: client::Params,
    ) -> anyhow::Result<R::Reply> {
        let answer = self.send(Call::new::<R>(params, None)).await?;
        serde_json::from_str(answer.get()).context("the server's answer is unreadable")
    }

    pub async fn send(&mut self, call: Call) -> anyhow::Result<Json> {
        self.client.call(call, None)?;
        match self.next_in_time().await? {
            Output::Answered { result, .. } => Ok(result),
            Output::Failed { error, .. } => Err(self.explain(error)),
            _ => bail!("the server did not answer"),
        }
    }

    /// The next thing that a job has to say, unless the server stays away for too long.
    pub async fn next_in_time(&mut self) -> anyhow::Result<Output> {
        let began = Instant::now();
        for wait in [FIRST_CONTACT.min(self.patience), self.patience] {
            if let Ok(output) = tokio::time::timeout_at(began + wait, self.next()).await {
                return Ok(output);
            }
            if !self.has_connected && self.trouble.is_some() {
                break;
            }
        }
        Err(self.gave_up())
    }

    /// The next thing that a job has to say. Dropping this loses nothing.
    pub async fn next(&mut self) -> Output {
        loop {
            if let Some(output) = self.next_unless_away().await {
                return output;
            }
        }
    }

    /// The same, or `None` as soon as an attempt to reach the server has failed.
    pub async fn next_unless_away(&mut self) -> Option<Output> {
        loop {
            while let Some(output) = self.client.poll_output(self.now_ms()) {
                match output {
                    Output::Fetch(fetch) => self.start(fetch),
                    Output::AbortFetch { id } => self.aborts.remove(&id).into_iter().for_each(|fetch| fetch.abort()),
                    Output::AskCapability { job } => {
                        let minted = self.local.as_ref().and_then(|local| self.mint_locally(&local.own));
                        let answer = minted
                            .map_or(Ok(String::new()), |minted| Ok(minted?.capability))
                            .map_err(|cause: anyhow::Error| Error::invalid(format!("{cause:#}")));
                        self.client.handle_capability(self.now_ms(), job, answer);
                    }
                    Output::Status(status) => {
                        let is_news = status.state == State::Reconnecting && self.trouble.is_none();
                        self.has_connected |= status.state == State::Online;
                        self.trouble = status.error.map(|error| error.message);
                        if is_news {
                            self.tell_of_trouble();
                            return None;
                        }
                    }
                    output => return Some(output),
                }
            }
            let wait_ms = self.client.poll_deadline().map_or(LOCAL_TTL_MS, |at_ms| at_ms.saturating_sub(self.now_ms()));
            tokio::select! {
                Some(joined) = self.fetches.join_next() => joined.into_iter().for_each(|(id, response)| self.finish(id, response)),
                () = tokio::time::sleep(Duration::from_millis(wait_ms)) => {}
            }
        }
    }

    /// From now on, says so when the server goes away.
    pub fn tell_of_outages(&mut self) {
        self.tells_of_outages = true;
        self.tell_of_trouble();
    }

    fn tell_of_trouble(&self) {
        if self.tells_of_outages && self.trouble.is_some() {
            terminal::note(format_args!("cannot reach {}; still trying", self.url));
        }
    }

    pub fn gave_up(&self) -> anyhow::Error {
        anyhow!("gave up on {}: {}", self.url, self.trouble.as_deref().unwrap_or("it did not answer in time"))
    }

    /// Adds to a refusal what to do about it.
    pub fn explain(&self, error: Error) -> anyhow::Error {
        let code = json::text(&error.code).replace('"', "");
        match (error.code, &self.local) {
            (Code::Unauthorized, None) => {
                anyhow!("{code}: WAKELINE_CAPABILITY is invalid, expired or revoked, or does not allow this")
            }
            (Code::Unauthorized, Some(_)) => {
                anyhow!("{code}: {} does not use these keys; check --data, or set WAKELINE_CAPABILITY", self.url)
            }
            _ => anyhow!("{code}: {error}"),
        }
    }

    fn start(&mut self, fetch: Fetch) {
        let Fetch { id, method, path, capability, branch_capability, body } = fetch;
        let method = method.parse().expect("routes have standard methods");
        let mut request = self.http.request(method, format!("{}{path}", self.url)).bearer_auth(capability);
        if let Some(branch) = branch_capability {
            request = request.header(BRANCH_CAPABILITY_HEADER, branch);
        }
        if let Some(body) = body {
            request = request.body(body);
        }
        let exchange = async move {
            let response = request.send().await?;
            let retry_after = response.headers().get("retry-after").and_then(|value| value.to_str().ok()?.parse().ok());
            let (status, bytes) = (response.status().as_u16(), response.bytes().await?);
            Ok(Response {
                status,
                retry_after_seconds: retry_after,
                body: serde_json::from_slice(&bytes).ok(),
                body_bytes: bytes.len(),
            })
        };
        let cause = |error: reqwest::Error| anyhow::Error::new(error.without_url()).root_cause().to_string();
        self.aborts.insert(id, self.fetches.spawn(async move { (id, exchange.await.map_err(cause)) }));
    }

    fn finish(&mut self, id: u32, response: Result<Response<Json>, String>) {
        use client::Document;
        self.aborts.remove(&id);
        if let Ok(Response { status: 429 | 503, body: Some(body), .. }) = &response {
            self.trouble = body.field("error").and_then(|error| error.decode()).map(|error: Error| error.message);
        }
        self.client.handle_response(self.now_ms(), id, response);
    }
}

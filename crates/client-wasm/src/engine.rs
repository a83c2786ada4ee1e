//! Drives the client's state machine: gives it the time and what happened, and has the host carry out what it decides.

use js_sys::{Array, Date};
use wakeline_protocol::{
    Error, RunId,
    client::{Call, Client, Fetch, Options, Output, Param, Params, Recovery, Response, Source},
    requests::ROUTES,
    socket,
};
use wasm_bindgen::prelude::*;

use crate::{
    host::{Host, Parsed},
    values::{option, thrown, to_js},
};

#[wasm_bindgen]
pub struct Engine {
    client: Client<Parsed>,
    host: Host,
    /// The wall clock, less every step that it has taken backwards. Unlike `performance.now`, it runs during sleep.
    now_ms: u64,
    wall_ms: u64,
    timer_at_ms: Option<u64>,
}

/// Nothing happens until [`Engine::pump`], so that the caller can first note a new job's id.
#[wasm_bindgen]
impl Engine {
    /// A capability is a string, or `true` if the host is to be asked for it. `entropy` is eight random numbers.
    #[wasm_bindgen(constructor)]
    pub fn new(host: Host, capability: JsValue, has_socket: bool, held_polls: usize, entropy: &[u32]) -> Self {
        let entropy =
            [0, 2, 4, 6].map(|at| entropy.iter().skip(at).take(2).fold(0, |word, &half| word << 32 | u64::from(half)));
        let options =
            Options { capability: source(&capability).unwrap_or(Source::Asked), has_socket, held_polls, entropy };
        Self { client: Client::new(options), host, now_ms: 0, wall_ms: 0, timer_at_ms: None }
    }

    pub fn pump(&mut self) {
        let now_ms = self.now_ms();
        while let Some(output) = self.client.poll_output(now_ms) {
            self.carry_out(output);
        }
        // Every message moves the deadline later. The timer is left to fire early then, which costs less than resetting it.
        let deadline_ms = self.client.poll_deadline();
        let is_set = |timer_ms| deadline_ms.is_some_and(|deadline_ms| timer_ms <= deadline_ms);
        if !self.timer_at_ms.map_or(deadline_ms.is_none(), is_set) {
            self.timer_at_ms = deadline_ms;
            self.host.set_timer(deadline_ms.map(|at_ms| at_ms.saturating_sub(now_ms) as f64));
        }
    }

    /// `params` is an array of names and values, alternating.
    pub fn call(&mut self, name: &str, params: Array, body: Option<String>, branch: JsValue) -> Result<u32, JsValue> {
        let route = ROUTES
            .iter()
            .find(|route| route.name == name)
            .ok_or_else(|| thrown(Error::invalid("there is no such call")))?;
        let mut call = Call { route, params: Params::default(), body };
        for index in (0..params.length()).step_by(2) {
            let (name, value) = (params.get(index).as_string().unwrap_or_default(), params.get(index + 1));
            let whole =
                value.as_f64().filter(|number| number.fract() == 0.0).map(|number| Param::Number(number as i64));
            let bad = || thrown(Error::invalid("expected a string or a whole number").at(&name));
            call.params = call.params.with(&name, value.as_string().map(Param::Text).or(whole).ok_or_else(bad)?);
        }
        self.client.call(call, source(&branch)).map_err(thrown)
    }

    pub fn subscribe(&mut self, following: JsValue, applies: bool, branch: JsValue) -> Result<u32, JsValue> {
        self.client.subscribe(option(following)?, applies, source(&branch)).map_err(thrown)
    }

    pub fn advance(&mut self, job: u32, delivered: usize, applied: usize) {
        self.client.advance(self.now_ms, job, delivered, applied);
    }

    /// A subscription's progress, or with no job the client's.
    pub fn progress(&self, job: Option<u32>) -> JsValue {
        to_js(&job.map_or_else(|| self.client.furthest_progress(), |job| self.client.progress(job).unwrap_or_default()))
    }

    /// Answers a subscription's oldest interruption: it leaves the run, or resumes, from `cursor` if one is given.
    pub fn recover(&mut self, job: u32, leaves: bool, cursor: JsValue) -> Result<(), JsValue> {
        self.client
            .recover(job, if leaves { Recovery::Leave } else { Recovery::Resume(option(cursor)?) })
            .map_err(thrown)
    }

    pub fn producer(&mut self, run_id: &str, options: JsValue) -> Result<u32, JsValue> {
        let run_id = RunId::new(run_id).map_err(|error| thrown(error.at("runId")))?;
        self.client.producer(run_id, option(options)?).map_err(thrown)
    }

    pub fn fence(&self, job: u32) -> Option<String> {
        self.client.fence(job).map(String::from)
    }

    pub fn finish(&mut self, job: u32, closing: JsValue) -> Result<bool, JsValue> {
        self.client.finish(job, option(closing)?).map_err(thrown)
    }

    pub fn write(&mut self, job: u32, event_type: &str, text: String) -> Result<(), JsValue> {
        self.client.write(job, event_type, text).map_err(thrown)
    }

    #[wasm_bindgen(js_name = hasRoom)]
    pub fn has_room(&self, job: u32) -> bool {
        self.client.has_room(job)
    }

    pub fn cancel(&mut self, job: u32) {
        self.client.cancel(job);
    }

    pub fn probe(&mut self) {
        let now_ms = self.now_ms();
        self.client.probe(now_ms);
    }

    pub fn close(&mut self) {
        self.client.close();
    }

    #[wasm_bindgen(js_name = handleTimer)]
    pub fn handle_timer(&mut self) {
        self.timer_at_ms = None;
    }

    /// `answer` is the capability, or an error's fields.
    #[wasm_bindgen(js_name = handleCapability)]
    pub fn handle_capability(&mut self, job: Option<u32>, answer: JsValue) {
        let failure = || serde_wasm_bindgen::from_value(answer.clone()).unwrap_or_else(|_| Error::unauthorized());
        let now_ms = self.now_ms();
        self.client.handle_capability(now_ms, job, answer.as_string().ok_or_else(failure));
    }

    #[wasm_bindgen(js_name = handleSocketOpen)]
    pub fn handle_socket_open(&mut self, socket: u32) {
        self.client.handle_socket_open(socket);
    }

    #[wasm_bindgen(js_name = handleSocketClosed)]
    pub fn handle_socket_closed(&mut self, socket: u32) {
        let now_ms = self.now_ms();
        self.client.handle_socket_closed(now_ms, socket);
    }

    #[wasm_bindgen(js_name = handleMessage)]
    pub fn handle_message(&mut self, socket: u32, message: JsValue, length: usize) {
        let now_ms = self.now_ms();
        self.client.handle_message(now_ms, socket, Parsed::new(message), length);
    }

    #[wasm_bindgen(js_name = handleResponse)]
    pub fn handle_response(
        &mut self,
        fetch: u32,
        status: u16,
        retry_after_seconds: Option<u32>,
        body: JsValue,
        length: usize,
    ) {
        let response = Response { status, retry_after_seconds, body: Parsed::new(body), body_bytes: length };
        let now_ms = self.now_ms();
        self.client.handle_response(now_ms, fetch, Ok(response));
    }

    #[wasm_bindgen(js_name = handleNoResponse)]
    pub fn handle_no_response(&mut self, fetch: u32) {
        let now_ms = self.now_ms();
        self.client.handle_response(now_ms, fetch, Err("the server cannot be reached".into()));
    }
}

impl Engine {
    fn now_ms(&mut self) -> u64 {
        let wall_ms = Date::now() as u64;
        self.now_ms += wall_ms.saturating_sub(std::mem::replace(&mut self.wall_ms, wall_ms));
        self.now_ms
    }

    fn carry_out(&self, output: Output<Parsed>) {
        let host = &self.host;
        match output {
            Output::AskCapability { job } => host.ask_capability(job),
            Output::OpenSocket { id } => host.open_socket(id, socket::PATH),
            Output::Send(text) => host.send(&text),
            Output::CloseSocket => host.close_socket(),
            Output::Fetch(Fetch { id, method, path, capability, branch_capability, body }) => {
                host.fetch(id, method, &path, &capability, branch_capability.as_deref(), body.as_deref());
            }
            Output::AbortFetch { id } => host.abort_fetch(id),
            Output::Status(status) => host.status(to_js(&status)),
            Output::Answered { job, result } => host.answered(job, result.0),
            Output::Entries { job, message, skip } => host.entries(job, message.0, skip),
            Output::CaughtUp { job } => host.caught_up(job),
            Output::Interrupted { job, refusal } => host.interrupted(job, to_js(&refusal)),
            Output::Forgotten { job, run_id } => host.forgotten(job, run_id.as_str()),
            Output::Finished { job } => host.finished(job),
            Output::Acknowledged { job, entries } => host.acknowledged(job, entries),
            Output::Failed { job, error } => host.failed(job, to_js(&error)),
        }
    }
}

fn source(capability: &JsValue) -> Option<Source> {
    capability.as_string().map(Source::Fixed).or(capability.is_truthy().then_some(Source::Asked))
}

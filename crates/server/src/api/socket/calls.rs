//! A connection's unanswered calls. They run side by side, and their total weight is bounded.

use std::{
    sync::Arc,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use foldhash::HashMap;
use futures_util::{
    FutureExt, StreamExt,
    future::{AbortHandle, Abortable, BoxFuture},
    stream::FuturesUnordered,
};
use wakeline_protocol::{
    Error, Grant, Result,
    socket::{Call, ServerMessage},
};

use super::text;
use crate::api::{
    Server,
    routes::{Endpoint, Input, Params},
};

type Answer = (u32, Result<Bytes>);

#[derive(Default)]
pub struct Calls {
    running: FuturesUnordered<Abortable<BoxFuture<'static, Answer>>>,
    /// Each call's weight, and the way to stop it.
    unanswered: HashMap<u32, (usize, AbortHandle)>,
    load: usize,
}

impl Calls {
    /// Two replies with one id could not be told apart, so this ends the connection.
    pub fn check_unused(&self, id: u32) -> Result<()> {
        if self.unanswered.contains_key(&id) {
            Err(Error::violation("an unanswered call has this id").at("id"))
        } else {
            Ok(())
        }
    }

    pub fn start(&mut self, call: Call, body: &[u8], server: &Arc<Server>, grant: &Grant) -> Result<()> {
        server.gate.check(grant)?;
        let grant = server.gate.with_branch(grant, call.branch_capability.as_deref())?;
        let (id, endpoint) = (call.id, Endpoint::named(call.name)?);
        endpoint.route.check_body(body.trim_ascii_start().len(), &server.limits().for_clients())?;
        let weight = endpoint.route.bulk.weight().min(server.limits().calls);
        if self.load + weight > server.limits().calls {
            return Err(Error::backpressure("this connection has too many unanswered calls"));
        }
        let params = Params::Json(call.params.map_or("{}", |params| params.get()).into());
        let (server, input) = (server.clone(), Input { params, body: body.trim_ascii_start().into(), is_lines: false });
        let (abort, registration) = AbortHandle::new_pair();
        let answer = async move { (id, (endpoint.handle)(&server, &grant, input).await) };
        self.running.push(Abortable::new(answer.boxed(), registration));
        self.unanswered.insert(id, (weight, abort));
        self.load += weight;
        Ok(())
    }

    pub fn cancel(&mut self, id: u32) {
        if let Some((weight, abort)) = self.unanswered.remove(&id) {
            self.load -= weight;
            abort.abort();
        }
    }

    /// The next `reply` message; `None` if no call is unanswered.
    pub fn poll_reply(&mut self, cx: &mut Context) -> Poll<Option<Bytes>> {
        while let Some(outcome) = ready!(self.running.poll_next_unpin(cx)) {
            let Ok((id, answer)) = outcome else { continue };
            self.load -= self.unanswered.remove(&id).map_or(0, |(weight, _)| weight);
            let head = text(&ServerMessage::Reply { id, error: answer.as_ref().err() });
            return Poll::Ready(Some(match answer {
                Ok(result) => [&head[..head.len() - 1], br#","result":"#, &result, b"}"].concat().into(),
                Err(_) => head,
            }));
        }
        Poll::Ready(None)
    }
}

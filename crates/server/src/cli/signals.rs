//! Ctrl-C, a service manager's request to stop, and a terminal that has gone.

/// From the moment that this exists, signals no longer end the process by themselves.
pub struct Signals {
    #[cfg(unix)]
    streams: Vec<(Signal, tokio::signal::unix::Signal)>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Signal {
    Interrupt,
    Terminate,
    Hangup,
}

#[cfg(unix)]
impl Signals {
    /// Listening for a hang-up would undo `nohup` for a child, so start that first, and leave the child to decide.
    pub fn listen(signals: &[Signal]) -> std::io::Result<Self> {
        use tokio::signal::unix::{SignalKind, signal};
        let stream = |&wanted: &Signal| Ok((wanted, signal(SignalKind::from_raw(wanted.unix().as_raw()))?));
        Ok(Self { streams: signals.iter().map(stream).collect::<std::io::Result<_>>()? })
    }

    pub async fn next(&mut self) -> Signal {
        let arrivals =
            self.streams.iter_mut().map(|(signal, stream)| Box::pin(async move { (stream.recv().await, *signal).1 }));
        futures_util::future::select_all(arrivals).await.0
    }

    pub fn add(&mut self, signal: Signal) -> std::io::Result<()> {
        Self::listen(&[signal]).map(|more| self.streams.extend(more.streams))
    }
}

#[cfg(not(unix))]
impl Signals {
    pub fn listen(_: &[Signal]) -> std::io::Result<Self> {
        Ok(Self {})
    }

    pub async fn next(&mut self) -> Signal {
        _ = tokio::signal::ctrl_c().await;
        Signal::Interrupt
    }

    pub fn add(&mut self, _: Signal) -> std::io::Result<()> {
        Ok(())
    }
}

impl Signal {
    pub const STOPS: [Self; 2] = [Self::Interrupt, Self::Terminate];

    #[cfg(unix)]
    pub fn unix(self) -> rustix::process::Signal {
        match self {
            Self::Interrupt => rustix::process::Signal::INT,
            Self::Terminate => rustix::process::Signal::TERM,
            Self::Hangup => rustix::process::Signal::HUP,
        }
    }
}

//! The way of answers back to those who wait for them.

use tokio::runtime::Handle;
use tokio::sync::oneshot;

use super::operation::Answer;

pub(super) struct Recipient {
    sender: oneshot::Sender<Answer>,
    runtime: Option<Handle>,
}

impl Recipient {
    /// For the task that calls this.
    pub(super) fn new() -> (Self, oneshot::Receiver<Answer>) {
        let (sender, receiver) = oneshot::channel();
        (Self { sender, runtime: Handle::try_current().ok() }, receiver)
    }

    /// An answer that nobody takes is dropped, which gives its charges back.
    pub(super) fn send(self, answer: Answer) {
        _ = self.sender.send(answer);
    }
}

/// Answers that are sent once the lane's lock is free.
#[derive(Default)]
pub(super) struct Outbox {
    by_runtime: Vec<Vec<(Recipient, Answer)>>,
}

impl Outbox {
    pub(super) fn add(&mut self, recipient: Recipient, answer: Answer) {
        let runtime = |recipient: &Recipient| recipient.runtime.as_ref().map(Handle::id);
        match self.by_runtime.iter_mut().find(|group| runtime(&group[0].0) == runtime(&recipient)) {
            Some(group) => group.push((recipient, answer)),
            None => self.by_runtime.push(vec![(recipient, answer)]),
        }
    }

    /// Waking a task from another thread takes a system call. So each runtime is woken once, and wakes its own tasks.
    pub(super) fn deliver(&mut self) {
        for mut group in self.by_runtime.drain(..) {
            // A caller who has left may have stopped its runtime, and its charges must still go back.
            group.retain(|(recipient, _)| !recipient.sender.is_closed());
            let runtime = group.get(1).and_then(|(recipient, _)| recipient.runtime.clone());
            let send = || group.into_iter().for_each(|(recipient, answer)| recipient.send(answer));
            match runtime {
                Some(runtime) => drop(runtime.spawn(async { send() })),
                None => send(),
            }
        }
    }
}

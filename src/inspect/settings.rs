//! Opening a channel with the key and the retention that it has stored, whatever the command was given.

use super::{Error, Inspector};
use crate::channel::file::view::{KeyName, View};
use crate::channel::file::{Keys, OpenError, Options, offline};

impl Inspector {
    /// Replaces the keys. Their active one encrypts only a channel that is created: one that exists goes on as it was.
    #[must_use]
    pub fn with_keys(mut self, keys: &Keys) -> Self {
        self.options.keys = inactive(keys);
        self.key_if_new = keys.active().map(|key| key.stored_name());
        self
    }

    /// Lets this channel get an encrypted channel's events in the clear, and be created with no key.
    #[must_use]
    pub fn accepting_plaintext(mut self) -> Self {
        self.accepts_plaintext = true;
        self
    }

    /// The options to open a channel with, once it is sure that they have its keys.
    pub(super) fn options_for(&self, log: &View) -> Result<Options, Error> {
        log.check_keys()?;
        // With all of its segments and checkpoints gone, a channel has stored nothing.
        if log.state().lineage.latest().is_none() && log.segments().is_empty() {
            return self.options_to_create(None);
        }
        with_key(self.stored_options(log), log.active_key())
    }

    /// Likewise for a channel that gives up the keys with these ids. If its own is one, it gets another.
    pub(super) fn options_without(&self, log: &View, lost_key_ids: Vec<u32>) -> Result<Options, Error> {
        log.check_keys_except(&lost_key_ids)?;
        let key = match log.active_key() {
            Some(lost) if lost_key_ids.contains(&lost.id) => {
                let new = self.options_to_create(None)?.keys.active().map(|key| key.stored_name());
                if new.is_none() && !self.accepts_plaintext {
                    return Err(Error::NoKeyLeft(lost.name.clone()));
                }
                self.key_if_new.clone().or(new)
            }
            own => own.cloned(),
        };
        with_key(Options { lost_key_ids, ..self.stored_options(log) }, key.as_ref())
    }

    /// No key is active in these.
    fn stored_options(&self, log: &View) -> Options {
        let (keys, retention) = (inactive(&self.options.keys), log.state().retention);
        let options = Options { keys, retention, ..self.options.clone() };
        let last_retained = log.retained().map(|file| file.number).max();
        offline::holding(options, last_retained.unwrap_or(0))
    }

    /// Likewise for a channel that is to get events, which were encrypted with `source_key`. `log` is `None` if it is new.
    pub(super) fn options_to_fill(
        &self,
        log: Option<&View>,
        source_key: Option<&KeyName>,
    ) -> Result<Options, Error> {
        let mut options = match log {
            Some(log) => self.options_for(log)?,
            None => self.options_to_create(self.owners_key()?.as_ref().or(source_key))?,
        };
        if options.keys.active().is_none() {
            let wanted = self.options.keys.active().map(|key| key.stored_name()).or(self.owners_key()?);
            // Switching encryption on gives up the events that are retained in the clear.
            // That is left to the agent, unless it cannot start before a repair.
            let can_start = |log: &View| {
                log.vanished_dir().is_none() && log.strays().iter().all(|stray| stray.is_set_aside())
            };
            if wanted.is_some() && log.is_some_and(can_start) && options.retention.is_on() {
                return Err(Error::NotEncryptedYet(self.options.data_dirs[0].clone()));
            }
            options = with_key(options, wanted.as_ref())?;
        }
        if source_key.is_some() { self.check_encrypts(options) } else { Ok(options) }
    }

    /// Refuses options that would store encrypted events in the clear.
    pub(super) fn check_encrypts(&self, options: Options) -> Result<Options, Error> {
        let is_allowed = options.keys.active().is_some() || self.accepts_plaintext;
        is_allowed.then_some(options).ok_or_else(|| Error::WouldDecrypt(self.options.data_dirs[0].clone()))
    }

    fn options_to_create(&self, preferred: Option<&KeyName>) -> Result<Options, Error> {
        let (options, keys) = (self.options.clone(), &self.options.keys);
        if keys.active().is_some() || self.accepts_plaintext {
            return Ok(options);
        }
        let preferred = preferred.filter(|key| keys.with_id(key.id).is_some());
        match (self.key_if_new.as_ref().or(preferred), &Vec::from_iter(keys.iter())[..]) {
            (None, [only]) => with_key(options, Some(&only.stored_name())),
            (None, [_, _, ..]) => Err(Error::NoActiveKey),
            (key, _) => with_key(options, key),
        }
    }

    /// If this channel holds the dead letters of another, the key that the other encrypts with.
    fn owners_key(&self) -> Result<Option<KeyName>, Error> {
        let folder = self.options.data_dirs[0].ancestors().nth(2).filter(|it| it.ends_with("dead-letters"));
        let Some(dir) = folder.and_then(|it| it.parent()) else { return Ok(None) };
        let (fs, checkpoint_dir, data_dirs) = (self.options.fs.clone(), dir.to_owned(), vec![dir.to_owned()]);
        let owner = View::read(&Options { fs, checkpoint_dir, data_dirs, ..Options::new("") }, self.mode)?;
        Ok(owner.and_then(|log| log.active_key().cloned()))
    }
}

fn inactive(keys: &Keys) -> Keys {
    let mut copy = Keys::default();
    keys.iter().for_each(|key| copy.add(&key.name, &key.secret).expect("the key was accepted once"));
    copy
}

fn with_key(mut options: Options, key: Option<&KeyName>) -> Result<Options, Error> {
    let Some(key) = key else { return Ok(options) };
    let refusal = |cause| OpenError::Decrypt { path: options.data_dirs[0].clone(), cause };
    options.keys.check_has(key).map_err(refusal)?;
    if let Some(name) = options.keys.with_id(key.id).map(|key| key.name.clone()) {
        options.keys.activate(&name).expect("the key was just found");
    }
    Ok(options)
}

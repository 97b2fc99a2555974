//! Sends volunteers the link for a new password.

use std::num::NonZeroU32;

use lettre::{
    AsyncSmtpTransport, AsyncTransport, Message, Tokio1Executor,
    message::{Mailbox, header::ContentType},
};
use muster_runtime::{RateLimit, Secret};

/// To one address, so that the project cannot be made to flood it.
const MAILS_PER_HOUR: NonZeroU32 = NonZeroU32::new(3).unwrap();

pub struct Mailer {
    server: AsyncSmtpTransport<Tokio1Executor>,
    from: Mailbox,
    pub rate: RateLimit<String>,
}

impl Mailer {
    pub fn new(url: &Secret, from: &str) -> Result<Self, &'static str> {
        // The library's own message could quote the password.
        let server = AsyncSmtpTransport::<Tokio1Executor>::from_url(url.expose())
            .map_err(|_| "MUSTER_SMTP_URL is not an smtp:// or smtps:// URL")?;
        Ok(Self {
            server: server.build(),
            from: from.parse().map_err(|_| "MUSTER_MAIL_FROM is not an email address")?,
            rate: RateLimit::per_hour(MAILS_PER_HOUR),
        })
    }

    /// Returns at once, so that the time does not tell which addresses are known.
    pub fn send_reset(&self, to: &str, project: &str, link: &str) {
        let Ok(to) = to.parse() else { return };
        let text = format!(
            "To choose a new password for {project}, open this link within an hour:\n\n{link}\n\nIf you did not ask \
             for one, do nothing.\n"
        );
        let mail = Message::builder()
            .from(self.from.clone())
            .to(Mailbox::new(None, to))
            .subject(format!("Your password for {project}"));
        let (server, Ok(mail)) = (self.server.clone(), mail.header(ContentType::TEXT_PLAIN).body(text)) else { return };
        tokio::spawn(async move {
            if let Err(error) = server.send(mail).await {
                tracing::warn!("cannot send a password link: {error}");
            }
        });
    }
}

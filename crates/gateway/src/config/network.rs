//! Checks the config's `network` section, and turns it into a [`NetworkSpec`].

use std::str::FromStr;

use super::file;
use super::resolve::Section;
use crate::base::error::StartError;
use crate::model::network::rules::{Entry, HostPattern};
use crate::model::network::{NetworkSpec, SecretSpec};

impl Section<'_> {
    pub(super) fn network(&self, network: file::Network) -> Result<NetworkSpec, StartError> {
        let secret = |(name, secret): (String, file::Secret)| {
            let at = self.field("secrets").field(&name);
            let hosts = at.field("hosts").each(secret.hosts, Self::parse)?;
            SecretSpec::new(&name, &secret.value, hosts).map_err(|why| at.error(why))
        };
        let mut spec = NetworkSpec {
            secrets: network.secrets.into_iter().map(secret).collect::<Result<_, _>>()?,
            publish: self.field("publish").each(network.publish, Self::parse)?,
            host_ports: self.field("hostPorts").each(network.host_ports, Self::parse)?,
            ..NetworkSpec::default()
        };
        for at in self.field("allow").each(network.allow, |at, _| Ok(at))? {
            match at.written.is_string() {
                true => spec
                    .add_allowed(&at.source.typed::<String>(&at.key, at.written)?)
                    .map_err(|why| at.error(why))?,
                false => spec.allow.push(at.limited_entry()?),
            }
        }
        Ok(spec)
    }

    fn limited_entry(self) -> Result<Entry, StartError> {
        let file::Limited { host, methods, paths } = self.source.typed(&self.key, self.written)?;
        let mut entry = Entry::from(self.field("host").parse::<HostPattern>(host)?);
        self.field("methods").limit_by(methods, |method| entry.add_method(method))?;
        self.field("paths").limit_by(paths, |path| entry.add_path(path))?;
        Ok(entry)
    }

    fn limit_by(
        self,
        items: Option<Vec<String>>,
        mut add: impl FnMut(&str) -> Result<(), String>,
    ) -> Result<(), StartError> {
        if items.as_ref().is_some_and(Vec::is_empty) {
            return Err(self.error("it is empty").hint("leave it out to allow any"));
        }
        let mut items = items.iter().flatten().enumerate();
        items.try_for_each(|(index, item)| add(item).map_err(|why| self.item(index).error(why)))
    }

    fn parse<T: FromStr<Err = String>>(self, text: impl ToString) -> Result<T, StartError> {
        text.to_string().parse().map_err(|why| self.error(why))
    }
}

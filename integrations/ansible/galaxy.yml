namespace: dialhome
name: fleet
version: 0.2.0
readme: README.md
authors: [The dialhome project]
description: Runs playbooks over dialhome's link, with no SSH

# Bakes the agent into a Debian or Ubuntu cloud image. Run `scripts/package --agent-only` first, then:
#   packer build -var image=debian-12-genericcloud-amd64.qcow2 -var deb=dist/dialhome-agent_0.2.0_amd64.deb examples/packer
# Packer 1.10 and later needs its plugin first: packer plugins install github.com/hashicorp/qemu

variable "image" {
  type = string
}

variable "deb" {
  type = string
}

source "qemu" "base" {
  iso_url      = var.image
  iso_checksum = "none"
  disk_image   = true
  headless     = true
  memory       = 1024

  # SSH serves the build alone: the user is deleted as the machine shuts down.
  ssh_username = "packer"
  ssh_password = "packer"
  cd_label     = "cidata"
  cd_files     = ["${path.root}/user-data", "${path.root}/meta-data"]

  shutdown_command = "sudo sh -c 'userdel --force packer; rm -f /etc/sudoers.d/90-cloud-init-users; dialhome-agent seal --clean --poweroff'"
}

build {
  sources = ["source.qemu.base"]

  provisioner "file" {
    source      = var.deb
    destination = "/tmp/dialhome-agent.deb"
  }

  provisioner "shell" {
    inline = [
      "sudo cloud-init status --wait",
      "sudo dpkg --install /tmp/dialhome-agent.deb",
      "sudo systemctl disable ssh",
    ]
  }
}

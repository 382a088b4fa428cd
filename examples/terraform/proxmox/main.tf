# Clones two web servers from a Proxmox template that has the agent baked in, and sets them up.
# With PROXMOX_VE_ENDPOINT and PROXMOX_VE_API_TOKEN set: terraform init && terraform apply

terraform {
  required_providers {
    proxmox = {
      source  = "bpg/proxmox"
      version = "~> 0.100"
    }
  }
}

variable "host" {
  description = "The name of the Proxmox node that holds the template and runs the machines."
  type        = string
}

variable "template" {
  description = "The ID of a sealed template with the agent, which uses DHCP. For that a cloud image needs a cloud-init drive and `--ipconfig0 ip=dhcp`."
  type        = number
}

variable "bridge" {
  description = "A bridge with DHCP, from which the machines can reach the dialhome server."
  type        = string
  default     = "vmbr0"
}

locals {
  nodes = { web1 = { role = "web" }, web2 = { role = "web" } }
}

module "dialhome" {
  source    = "../../../integrations/terraform"
  nodes     = local.nodes
  machines  = [for machine in proxmox_virtual_environment_vm.node : machine.id]
  plan      = "${path.module}/../../web.yaml"
  bootstrap = ["proxmox", "--baked", "--format", "json"]
}

# A new token is for a new machine, but the provider would hand it to the old one.
resource "terraform_data" "rebuild" {
  for_each         = local.nodes
  triggers_replace = sha256(module.dialhome.user_data[each.key])
}

resource "proxmox_virtual_environment_vm" "node" {
  for_each  = local.nodes
  name      = each.key
  node_name = var.host

  # A guest that ignores the power button would hold up a destroy.
  stop_on_destroy = true

  clone {
    vm_id = var.template
  }

  network_device {
    bridge = var.bridge
  }

  smbios {
    serial = jsondecode(module.dialhome.user_data[each.key]).serial
  }

  # This is QEMU's guest agent. If the template turns it on, the provider waits for it, installed or not.
  agent {
    enabled = false
  }

  lifecycle {
    replace_triggered_by = [terraform_data.rebuild[each.key]]
  }
}

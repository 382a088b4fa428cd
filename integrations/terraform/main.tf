# Needs no provider: only `dialhome` on the PATH, with its config.
terraform {
  required_version = ">= 1.4"
}

locals {
  drafts = "${path.root}/.terraform/dialhome"
}

# A provisioner has no outputs, so the document goes through a private file into the state.
resource "terraform_data" "node" {
  for_each         = var.nodes
  triggers_replace = [each.value, var.bootstrap]

  provisioner "local-exec" {
    interpreter = concat(
      ["sh", "-ec", "umask 077; mkdir -p \"$${DRAFT%/*}\"; dialhome bootstrap \"$@\" >\"$DRAFT\"", "sh"],
      var.bootstrap,
      [for key, value in each.value : "--label=${key}=${value}"],
    )
    command     = "--name=${each.key}"
    environment = { DRAFT = "${local.drafts}/${self.id}" }
    quiet       = true
  }

  # For a node whose machine was never made. Exit code 2 is one that has been retired or removed already.
  provisioner "local-exec" {
    when        = destroy
    command     = "said=$(dialhome node remove \"$NAME\" 2>&1) || [ $? = 2 ] || { echo \"$said\"; exit 1; }"
    environment = { NAME = each.key }
    quiet       = true
  }
}

# Made once: new user-data would replace the machine.
resource "terraform_data" "user_data" {
  for_each         = var.nodes
  triggers_replace = sensitive(try(file("${local.drafts}/${terraform_data.node[each.key].id}"), ""))

  lifecycle {
    ignore_changes       = [triggers_replace]
    replace_triggered_by = [terraform_data.node[each.key]]

    postcondition {
      condition     = self.triggers_replace != ""
      error_message = "The user-data was lost between two applies. Make it again with -replace on terraform_data.node."
    }
  }

  provisioner "local-exec" {
    interpreter = ["rm", "-f"]
    command     = "${local.drafts}/${terraform_data.node[each.key].id}"
    quiet       = true
  }
}

# It depends on the machines, so it is destroyed while they still run.
resource "terraform_data" "retire_on_destroy" {
  for_each         = var.nodes
  triggers_replace = terraform_data.node[each.key].id
  depends_on       = [var.machines]

  provisioner "local-exec" {
    when        = destroy
    interpreter = ["sh"]
    command     = "${path.module}/retire.sh"
    environment = { NAMES = each.key }
    quiet       = true
  }
}

# Only a destroy takes this one, and it goes before the others. Workers usually sort after control planes, and so leave first.
resource "terraform_data" "retire_all_on_destroy" {
  input      = reverse(keys(var.nodes))
  depends_on = [terraform_data.retire_on_destroy]

  provisioner "local-exec" {
    when        = destroy
    interpreter = ["sh", "${path.module}/retire.sh"]
    command     = "--all"
    environment = { NAMES = join(" ", self.input) }
    quiet       = true
  }
}

resource "terraform_data" "set_up" {
  depends_on = [terraform_data.retire_all_on_destroy]
  triggers_replace = [
    filesha256(var.plan), var.vars, var.triggers, var.standing, var.machines,
    [for node in terraform_data.node : node.id],
  ]

  provisioner "local-exec" {
    command = <<-END
      for name in $NAMES; do dialhome wait "$name" --timeout "$TIMEOUT" || exit; done
      printf %s "$VARS" | dialhome apply "$PLAN" --var-file /dev/stdin --start-within "$TIMEOUT" $FLAGS
    END
    environment = {
      NAMES   = join(" ", keys(var.nodes))
      TIMEOUT = var.timeout
      PLAN    = var.plan
      VARS    = jsonencode(var.vars)
      FLAGS   = var.standing ? "--standing" : ""
    }
    quiet = true
  }
}

// Starts the page.

import { initAttachments } from "./attachments.js";
import { initChat } from "./chat.js";
import { connect } from "./models.js";
import { initSettings } from "./settings.js";
import { initSidebar, save } from "./sidebar.js";

initSettings(connect);
initAttachments();
initChat(save);
initSidebar();
connect();
